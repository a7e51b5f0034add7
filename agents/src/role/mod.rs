//! A role: the actor that turns chats into replies, from local weights or from an endpoint.

mod actor;
mod chat;
mod completion;
mod endpoint;
mod sample;

pub use actor::{
    Endpoints, Generate, Generation, GenerationRequest, Pending, ReplyLimits, Role, ScoreChoices,
};
pub use chat::{Chat, ChatMessage, Encoded};
pub use completion::{Completion, FinishReason};
pub use endpoint::{Endpoint, EndpointSettings};
pub use sample::{GivenReply, Sample};
