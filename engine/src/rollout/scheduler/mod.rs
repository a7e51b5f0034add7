//! Drives a batch of episodes to their ends.
//!
//! The scheduler collects what each episode is waiting for and sends it off. Function calls and
//! requests to endpoints start at once. Prompts for local weights are queued with the samplers, and are
//! sampled as one batch when the scheduler flushes them. An agent's calls of its model join those prompts.

mod play;
mod receive;
mod send;
mod state;

pub(super) use state::RolloutScheduler;
