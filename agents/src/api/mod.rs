//! OpenAI's API, from the server's side.
//!
//! An [`ApiServer`] turns each HTTP request into an [`ApiCall`], and whoever holds the server answers it:
//! [`serve_roles`] for `coevo serve`, and an [`OutsideAgent`] in training. `chat_completions.rs` and
//! `responses.rs` are the two forms in which the API asks for the same thing.

mod answer;
mod chat_completions;
mod error;
mod outside_agent;
mod request;
mod responses;
mod server;
mod service;

pub use outside_agent::{AgentEnd, AgentEvent, OutsideAgent};
pub use server::{ApiServer, ServerSettings};
pub use service::{ServedRole, serve_roles};
