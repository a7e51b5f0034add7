//! An error in the shape that OpenAI's clients read.

use hyper::StatusCode;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub(super) struct ApiError {
    pub status: StatusCode,
    message: String,
    /// The field of the request that is at fault.
    param: Option<String>,
    code: Option<&'static str>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: Option<&'static str>, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            param: None,
            code,
        }
    }

    /// `cause` is the rest of a sentence that starts with the field's name.
    pub fn invalid(param: &str, cause: impl std::fmt::Display) -> Self {
        Self {
            param: Some(format!("{param:.200}")),
            ..Self::new(
                StatusCode::BAD_REQUEST,
                None,
                format!("`{param:.200}` {cause}"),
            )
        }
    }

    /// For a chat that the model cannot take. Agent frameworks shorten one that has this code.
    pub fn rejected(cause: String) -> Self {
        let code = cause
            .contains("the model's context")
            .then_some("context_length_exceeded");
        Self {
            param: Some("messages".to_owned()),
            ..Self::new(StatusCode::BAD_REQUEST, code, cause)
        }
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, None, cause.to_string())
    }

    pub fn unknown_model(name: &str, known: &[String]) -> Self {
        let message = format!(
            "no model is named `{name:.200}`; there are: {}",
            known.join(", ")
        );
        Self {
            param: Some("model".to_owned()),
            ..Self::new(StatusCode::NOT_FOUND, Some("model_not_found"), message)
        }
    }

    pub fn to_json(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }
}
