//! Between the scenario language's chats and replies and the actors'. Neither crate knows the other.

use std::sync::Arc;

use coevo_agents::{
    Chat, ChatMessage, Completion, Example, FinishReason, Model, Sample, SamplingParams,
    ToolChoice, Tools, Truncation,
};
use coevo_language::{Driver, Ending, Message, Reply, Request, RoleSettings, TokenFigures};

/// An MCP server's tools are left out, since they are known only once it runs.
pub(crate) fn to_chat(request: &Request) -> Chat {
    let tools = request
        .agent
        .as_ref()
        .and_then(|agent| match &agent.driver {
            Driver::Tools(offered) => Some(Tools {
                definitions: offered
                    .iter()
                    .filter_map(|tool| tool.definition.clone())
                    .collect(),
                choice: ToolChoice::Auto,
            }),
            Driver::Program(_) => None,
        });
    Chat {
        messages: to_messages(&request.messages),
        choices: request.choices.clone(),
        tools: tools
            .filter(|tools| !tools.definitions.is_empty())
            .map(Arc::new),
    }
}

pub(crate) fn to_sampling(role: &RoleSettings) -> SamplingParams {
    SamplingParams {
        temperature: role.temperature as f32,
        min_tokens: role.min_tokens,
        max_tokens: role.max_tokens,
        stop: role.stop.clone(),
        truncation: (role.top_k.is_some() || role.top_p < 1.0).then_some(Truncation {
            top_k: role.top_k.unwrap_or(usize::MAX),
            top_p: role.top_p,
        }),
    }
}

pub(crate) fn to_reply(completion: Completion, samples: &[Sample]) -> Reply {
    Reply {
        text: completion.text,
        ending: to_ending(completion.finish_reason),
        figures: to_figures(samples),
        transcript: None,
    }
}

pub(crate) fn to_ending(reason: FinishReason) -> Ending {
    match reason {
        FinishReason::Stop => Ending::Complete,
        FinishReason::Length => Ending::CutOff,
        FinishReason::Refusal => Ending::Refused,
        FinishReason::Withheld => Ending::Withheld,
    }
}

/// Over all the calls of one turn.
pub(crate) fn to_figures(samples: &[Sample]) -> Option<TokenFigures> {
    let logprobs = samples.iter().flat_map(|sample| &sample.logprobs);
    let tokens: usize = samples.iter().map(|sample| sample.tokens.len()).sum();
    let entropy: f64 = samples.iter().map(|sample| sample.entropy).sum();
    (!samples.is_empty()).then(|| TokenFigures {
        tokens,
        logprob: logprobs.copied().map(f64::from).sum(),
        entropy: entropy / tokens.max(1) as f64,
    })
}

pub(crate) fn to_message(message: &ChatMessage) -> Message {
    Message {
        role: message.role,
        content: message.content.clone(),
        extra: message.extra.clone(),
    }
}

pub(crate) fn encode_example(
    model: &Model,
    example: coevo_language::Example,
) -> Result<Example, String> {
    let chat = Chat {
        messages: to_messages(&example.messages),
        choices: None,
        tools: None,
    };
    Example::new(model, &chat, &example.reply).map_err(|error| error.to_string())
}

pub(crate) fn to_messages(messages: &[Message]) -> Vec<ChatMessage> {
    let convert = |message: &Message| ChatMessage {
        role: message.role,
        content: message.content.clone(),
        extra: message.extra.clone(),
    };
    messages.iter().map(convert).collect()
}
