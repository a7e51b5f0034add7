//! A reply, and how formulas see it: by its answer, without its reasoning, and not at all if it
//! is missing.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Object, ObjectRepr};

use super::verdict;
use crate::expr::{is_missing, missing, reasoning};

/// What a role's player gave.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// All of it, with any reasoning.
    pub text: String,
    /// Why it ended.
    pub ending: Ending,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The player had finished.
    Complete,
    /// It reached the limit on its tokens.
    CutOff,
    /// A server marked it as the model's refusal, which its text is.
    Refused,
    /// A server withheld it, in whole or in part.
    Withheld,
}

impl From<String> for Reply {
    fn from(text: String) -> Reply {
        let ending = Ending::Complete;
        Reply { text, ending }
    }
}

impl Reply {
    /// What the turn's id is bound to.
    pub(super) fn value(&self, choices: Option<&[String]>) -> Value {
        let Reply { text, ending } = self;
        let parts = reasoning::split(text);
        let answer = parts.as_ref().map_or(&**text, |(_, answer)| answer);
        let answer = match (choices, ending) {
            (_, Ending::Withheld) | (Some(_), Ending::Refused) => None,
            (None, _) => Some(answer),
            (Some(choices), _) if choices.contains(text) => return text.into(),
            (Some(choices), Ending::CutOff) => {
                verdict::exactly(answer, choices).map(String::as_str)
            }
            (Some(choices), _) => verdict::read(answer, choices).map(String::as_str),
        };
        match (answer, &parts) {
            (None, _) => missing(),
            (Some(answer), None) => answer.into(),
            (Some(answer), Some((reasoning, _))) => Value::from_object(Reasoned {
                answer: answer.into(),
                reasoning: (*reasoning).into(),
                whole: text.into(),
            }),
        }
    }
}

/// Which text of a reply a formula gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum View {
    Answer,
    Reasoning,
    Whole,
}

#[derive(Debug)]
struct Reasoned {
    answer: Value,
    reasoning: Value,
    whole: Value,
}

impl Object for Reasoned {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

/// The bindings that a join has gathered.
#[derive(Debug)]
struct Gathered {
    bindings: Vec<Value>,
    /// The list that most formulas get.
    answers: Value,
}

impl Object for Gathered {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

pub(super) fn gather(bindings: Vec<Value>) -> Value {
    let answers = View::Answer.of_all(&bindings);
    Value::from_object(Gathered { bindings, answers })
}

impl View {
    /// A binding as a formula gets it.
    pub(super) fn of(self, binding: &Value) -> Value {
        if let Some(gathered) = binding.downcast_object_ref::<Gathered>() {
            return match self {
                View::Answer => gathered.answers.clone(),
                _ => self.of_all(&gathered.bindings),
            };
        }
        match (self, binding.downcast_object_ref::<Reasoned>()) {
            (View::Answer, Some(reply)) => reply.answer.clone(),
            (View::Reasoning, Some(reply)) => reply.reasoning.clone(),
            (View::Whole, Some(reply)) => reply.whole.clone(),
            (View::Reasoning, None) if binding.as_str().is_some() => "".into(),
            (_, None) => binding.clone(),
        }
    }

    /// A missing item keeps its place, so that lists stay in step. If all are, the list is missing too.
    pub(super) fn of_all<'a>(self, bindings: impl IntoIterator<Item = &'a Value>) -> Value {
        let values: Vec<_> = bindings
            .into_iter()
            .map(|binding| self.of(binding))
            .collect();
        match !values.is_empty() && values.iter().all(is_missing) {
            true => missing(),
            false => values.into(),
        }
    }
}
