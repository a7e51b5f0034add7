//! A model behind an OpenAI-compatible server. Start at [`Endpoint::complete`].

mod client;
mod request;
mod response;
mod retry;
mod settings;

pub use client::Endpoint;
pub use response::{Completion, FinishReason};
pub use settings::EndpointSettings;
