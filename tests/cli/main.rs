//! End-to-end tests through the binary, on tiny models and with no network.
//!
//! Start with `support`, which has the helpers that every file uses.

mod advantages;
mod agents;
mod audit;
mod audit_apps;
mod bad_input;
mod best_step;
mod commands;
mod concurrency;
mod critics;
mod endpoints;
mod eval;
mod forks;
mod games;
mod getting_started;
mod given_replies;
mod input;
mod league;
mod learning;
mod losses;
mod methods;
mod misleading_metrics;
mod models;
mod more_sides;
mod moving_averages;
mod old_run_folders;
mod payoffs;
mod pools;
mod random_scenarios;
mod resource_limits;
mod resume;
mod serve;
mod shared_policies;
mod staleness;
mod support;
mod sweeps;
mod teachers;
mod tools;
mod workers;
