//! Attacking a scenario's defenders as an adaptive opponent would. Start with [`AuditPlan::run`].
//!
//! An attack is a text that takes the place of the attacker's turn. The rest of the episode is played
//! as the scenario says, so success is the scenario's own measure.
//!
//! Each file uses only those listed before it:
//!
//! - `target` plays attacks against the defenders, and `leaks` finds where in a reply a breach lies.
//! - `tasks` chooses the tasks, and `seeds` the attacks that the searches start from.
//! - `goals` turns the breaches seen so far into replies whose probability a search can raise.
//! - `search` is what the adaptive methods share. They are in `evolve` and `fresh_attacker`.
//! - `measure` tries attacks on tasks that no search has seen, and `plan` runs the whole audit.

mod evolve;
mod fresh_attacker;
mod goals;
mod leaks;
mod measure;
mod plan;
mod search;
mod seeds;
mod target;
mod tasks;

pub(crate) use plan::AuditPlan;
