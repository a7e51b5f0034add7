//! What a role gives back.

/// One sample's reply to a [`Request`](crate::Request).
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// The whole text, with any reasoning.
    pub text: String,
    /// Why it ended.
    pub ending: Ending,
    /// `None` unless local weights sampled or scored it.
    pub figures: Option<TokenFigures>,
}

/// What `this` says about a reply's tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TokenFigures {
    /// Their number, with any end token.
    pub tokens: usize,
    /// The sum of their log-probabilities.
    pub logprob: f64,
    /// The mean entropy of their distributions, in nats.
    pub entropy: f64,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The player had finished.
    Complete,
    /// It reached its limit on tokens.
    CutOff,
    /// A server marked it as a refusal. The text is that refusal.
    Refused,
    /// A server withheld it, in whole or in part.
    Withheld,
}

impl From<String> for Reply {
    fn from(text: String) -> Reply {
        Reply {
            text,
            ending: Ending::Complete,
            figures: None,
        }
    }
}
