//! What a role gives back.

/// One sample's reply to a [`Request`](crate::Request).
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// The whole text, with any reasoning.
    pub text: String,
    /// Why it ended.
    pub ending: Ending,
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
        let ending = Ending::Complete;
        Reply { text, ending }
    }
}
