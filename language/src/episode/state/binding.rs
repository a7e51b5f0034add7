//! The values that names are bound to in the tree, and how a formula sees them.
//!
//! Most bindings are plain values. A reply with reasoning and a join's list are wrapped, because
//! different formulas see different parts of them. A [`View`] unwraps them.

use std::sync::{Arc, OnceLock};

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};

use crate::episode::choice;
use crate::episode::reply::{Ending, Reply, TokenFigures, Transcript};
use crate::expr::{from_json, is_missing, missing, reasoning};
use crate::scenario::names::TOKEN_FIGURES;

/// What a turn's id is bound to. With `choices`, that is the choice that the reply gives. It is
/// missing if the reply was withheld, its agent failed, or it gives no choice.
pub(crate) fn reply_binding(reply: &Reply, choices: Option<&[String]>) -> Value {
    let Reply { text, ending, .. } = reply;
    let parts = reasoning::split(text);
    let answer = parts.as_ref().map_or(&**text, |(_, answer)| answer);
    let answer = match (choices, ending) {
        (_, Ending::Withheld | Ending::Failed) | (Some(_), Ending::Refused) => None,
        (None, _) => Some(answer),
        (Some(choices), _) if choices.contains(text) => return text.into(),
        // A reply that was cut off might have gone on to take its choice back.
        (Some(choices), Ending::CutOff) => choice::exact_match(answer, choices).map(String::as_str),
        (Some(choices), _) => choice::read_verdict(answer, choices).map(String::as_str),
    };
    match (answer, &parts) {
        (None, _) => missing(),
        (Some(answer), None) => answer.into(),
        (Some(answer), Some((reasoning, _))) => Value::from_object(ReplyWithReasoning {
            answer: answer.into(),
            reasoning: (*reasoning).into(),
            full_text: text.into(),
        }),
    }
}

/// The value of `this`. `unknown` stands for each figure that only local weights give.
pub(crate) fn this_binding(reply: &Reply, unknown: Value) -> Value {
    Value::from_object(This {
        cut_off: reply.ending == Ending::CutOff,
        figures: reply.figures,
        transcript: reply.transcript.clone(),
        tool_calls: OnceLock::new(),
        unknown,
    })
}

/// Its fields are made when they are read, since most formulas read one.
#[derive(Debug)]
struct This {
    cut_off: bool,
    figures: Option<TokenFigures>,
    transcript: Option<Arc<Transcript>>,
    tool_calls: OnceLock<Value>,
    unknown: Value,
}

impl Object for This {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let figure =
            |read: fn(TokenFigures) -> Value| self.figures.map_or(self.unknown.clone(), read);
        let transcript = self.transcript.as_deref();
        Some(match key.as_str()? {
            "tokens" => figure(|figures| figures.tokens.into()),
            "cut_off" => self.cut_off.into(),
            "logprob" => figure(|figures| figures.logprob.into()),
            "entropy" => figure(|figures| figures.entropy.into()),
            "calls" => transcript.map_or(1, |transcript| transcript.calls).into(),
            "tool_calls" => {
                let calls = transcript.map_or(&[][..], |transcript| &transcript.tool_calls);
                let convert = || from_json(serde_json::json!(calls));
                self.tool_calls.get_or_init(convert).clone()
            }
            _ => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&TOKEN_FIGURES)
    }
}

/// What a name is bound to at a join, given its binding in each branch.
pub(super) fn join_binding(bindings: Vec<Value>) -> Value {
    let answers = View::Answer.list(&bindings);
    Value::from_object(JoinedBindings { bindings, answers })
}

#[derive(Debug)]
struct ReplyWithReasoning {
    answer: Value,
    reasoning: Value,
    full_text: Value,
}

impl Object for ReplyWithReasoning {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

#[derive(Debug)]
struct JoinedBindings {
    bindings: Vec<Value>,
    /// The bindings under [`View::Answer`], which most formulas use.
    answers: Value,
}

impl Object for JoinedBindings {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

/// Which part of a reply a formula sees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    Answer,
    Reasoning,
    FullText,
}

impl View {
    /// A binding as a formula sees it.
    pub(crate) fn value(self, binding: &Value) -> Value {
        if let Some(joined) = binding.downcast_object_ref::<JoinedBindings>() {
            return match self {
                View::Answer => joined.answers.clone(),
                _ => self.list(&joined.bindings),
            };
        }
        match (self, binding.downcast_object_ref::<ReplyWithReasoning>()) {
            (View::Answer, Some(reply)) => reply.answer.clone(),
            (View::Reasoning, Some(reply)) => reply.reasoning.clone(),
            (View::FullText, Some(reply)) => reply.full_text.clone(),
            (View::Reasoning, None) if binding.as_str().is_some() => "".into(),
            (_, None) => binding.clone(),
        }
    }

    /// Several bindings as a list. A missing item keeps its place, so that the lists of different names
    /// line up. If every item is missing, so is the list.
    pub(crate) fn list<'a>(self, bindings: impl IntoIterator<Item = &'a Value>) -> Value {
        let values: Vec<_> = bindings
            .into_iter()
            .map(|binding| self.value(binding))
            .collect();
        if !values.is_empty() && values.iter().all(is_missing) {
            return missing();
        }
        values.into()
    }
}
