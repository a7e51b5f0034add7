//! A role: the actor that turns chats into replies, from local weights or from an endpoint.

mod actor;
mod chat;
mod endpoint;
mod sample;

pub use actor::{Endpoints, Generate, Generation, GenerationRequest, Pending, Role, ScoreChoices};
pub use chat::{Chat, ChatMessage, Encoded};
pub use endpoint::{Completion, Endpoint, EndpointSettings, FinishReason};
pub use sample::{GivenReply, Sample};
