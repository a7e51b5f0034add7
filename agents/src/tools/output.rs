//! What a tool gives back for one call.

use serde_json::Value;

/// The tool's output, or else what was wrong with the call. The model is shown either.
pub(super) type ToolOutput = Result<String, String>;

/// The most that a program or an MCP server may write for one call.
pub(super) const MAX_OUTPUT_BYTES: usize = 16 << 20;

pub(super) fn to_value(output: ToolOutput) -> Value {
    output
        .unwrap_or_else(|cause| format!("error: {cause}"))
        .into()
}

/// An argument as text. A formula's `find` gives `none` for a reply that has no call in it, and that
/// becomes the empty text.
pub(super) fn argument_text(argument: &Value) -> String {
    match argument {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
