//! What a tool gives back for one call.

/// The tool's output, or else what was wrong with the call. The model is shown either.
pub(super) type ToolOutput = Result<String, String>;

/// The most that a program or an MCP server may write for one call.
pub(super) const MAX_OUTPUT_BYTES: usize = 16 << 20;
