//! Turning a chat into token ids, and ids back into text, as transformers does.
//!
//! Start with [`ChatEncoder`]. It renders the messages with the model's chat template
//! (`template.rs`) and passes the result to the model's tokenizer (`tokenizer.rs`).
//!
//! Errors here are plain strings, because the caller knows which model or prompt to blame.

pub(crate) mod builtin;
mod encoder;
mod message;
mod template;
mod template_limits;
mod tokenizer;
mod tool_convention;
mod tool_format;
mod tool_history;
mod tools;

pub(crate) use encoder::ChatEncoder;
pub use message::Message;
pub(crate) use tokenizer::{Tokenizer, load as load_tokenizer};
pub use tool_format::ParsedReply;
pub(crate) use tool_format::without_beginning_of;
pub use tools::{ToolCall, ToolChoice, Tools};
