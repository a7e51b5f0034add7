//! Between the scenario language's chats and replies and the actors'. Neither crate knows the other.

use coevo_agents::{Chat, ChatMessage, Completion, Example, FinishReason, Model, Sample};
use coevo_language::{Ending, Message, Reply, Request, TokenFigures};

pub(crate) fn to_chat(request: &Request) -> Chat {
    Chat {
        messages: to_messages(&request.messages),
        choices: request.choices.clone(),
    }
}

pub(crate) fn to_reply(completion: Completion, sample: Option<&Sample>) -> Reply {
    Reply {
        text: completion.text,
        ending: match completion.finish_reason {
            FinishReason::Stop => Ending::Complete,
            FinishReason::Length => Ending::CutOff,
            FinishReason::Refusal => Ending::Refused,
            FinishReason::Withheld => Ending::Withheld,
        },
        figures: sample.map(|sample| TokenFigures {
            tokens: sample.tokens.len(),
            logprob: sample.logprobs.iter().copied().map(f64::from).sum(),
            entropy: sample.entropy / sample.tokens.len().max(1) as f64,
        }),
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
