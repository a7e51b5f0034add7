//! Turns that take several calls of their model: `tools`, and outside agents.

mod programs;
mod tool_calls;

use serde_json::{Value, json};

use crate::support::http::{Request, respond, spawn_server};
use crate::support::*;

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
