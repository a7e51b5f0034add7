//! A model behind an OpenAI-compatible server. Start at [`Endpoint::complete`].

mod client;
mod request;
mod response;
mod settings;

pub use client::Endpoint;
pub use settings::EndpointSettings;
