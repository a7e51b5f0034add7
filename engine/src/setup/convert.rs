//! From the scenario language's chats to the actors'. Neither crate knows the other.

use coevo_agents::{Chat, ChatMessage, Example, Model};
use coevo_language::{Message, Request};

pub(crate) fn to_chat(request: &Request) -> Chat {
    Chat {
        messages: to_messages(&request.messages),
        choices: request.choices.clone(),
    }
}

pub(crate) fn encode_example(
    model: &Model,
    example: coevo_language::Example,
) -> Result<Example, String> {
    let chat = Chat {
        messages: to_messages(&example.messages),
        choices: None,
    };
    Example::new(model, &chat, &example.reply).map_err(|error| error.to_string())
}

fn to_messages(messages: &[Message]) -> Vec<ChatMessage> {
    let convert = |message: &Message| ChatMessage {
        role: message.role,
        content: message.content.clone(),
        extra: message.extra.clone(),
    };
    messages.iter().map(convert).collect()
}
