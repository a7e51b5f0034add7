//! The layout of a chat for a model that has no chat template.

/// No end token follows a reply in the history: to a base model it would start another document.
const LAYOUT: &str = "{% for message in messages %}{{ message.role | capitalize }}: \
    {{ message.content | trim }}{{ '\\n\\n' }}{% endfor %}\
    {% if add_generation_prompt %}Assistant:{% endif %}";

/// What a prompt ends with. The space after it belongs to the reply's first token.
pub(crate) const CUE: &str = "Assistant:";

/// A base model seldom writes an end token, and goes on to the next message.
pub(crate) const STOPS: [&str; 4] = ["\nUser:", "\nAssistant:", "\nSystem:", "\nTool:"];

/// The layout as a chat template, which writes `opening` first.
pub(crate) fn template(opening: &str) -> String {
    format!("{{{{ {} }}}}{LAYOUT}", serde_json::Value::from(opening))
}

/// An exported model carries the layout as its template, and is still read by it.
pub(crate) fn is_template(source: &str) -> bool {
    source.ends_with(LAYOUT)
}
