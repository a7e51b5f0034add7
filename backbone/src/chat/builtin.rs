//! The two chat templates that coevo supplies itself.

/// The template of a model that starts from random weights.
pub(crate) const INIT_TEMPLATE: &str = "{% for message in messages %}\
    <|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}\
    {% if add_generation_prompt %}<|assistant|>{% endif %}";

/// The plain-text template, for a base model that has none of its own. It writes no EOS token after
/// an earlier reply, because a base model would read that as the start of another document.
const PLAIN_TEMPLATE: &str = "{% for message in messages %}{{ message.role | capitalize }}: \
    {{ message.content | trim }}{{ '\\n\\n' }}{% endfor %}\
    {% if add_generation_prompt %}Assistant:{% endif %}";

/// What a plain-text prompt ends with. The space after it belongs to the reply's first token.
pub(super) const PLAIN_GENERATION_PROMPT: &str = "Assistant:";

/// A base model seldom writes an EOS token. It goes on to the next message, so the reply ends
/// there.
pub(crate) const PLAIN_STOP_STRINGS: [&str; 4] =
    ["\nUser:", "\nAssistant:", "\nSystem:", "\nTool:"];

/// The plain-text template, with `prefix` (such as the BOS token) written first.
pub(super) fn plain_template(prefix: &str) -> String {
    format!(
        "{{{{ {} }}}}{PLAIN_TEMPLATE}",
        serde_json::Value::from(prefix)
    )
}

/// Also true for an exported base model, which carries the plain-text template in its files.
pub(super) fn is_plain_template(source: &str) -> bool {
    source.ends_with(PLAIN_TEMPLATE)
}
