//! Scenarios and settings that many tests start from.

/// Two roles on a tiny random model. The writer is rewarded for small letters. The critic reads the
/// writer's reply, and is rewarded for capitals. Tests change it with `--set`.
pub const WRITER_AND_CRITIC: &str = r#"
[models.tiny]
init = { layers = 1, hidden = 32, heads = 2, context = 96 }

[policies]
first = { model = "tiny", lr = 0.02 }
second = { model = "tiny", lr = 0.02 }

[roles]
writer = { policy = "first", max_tokens = 6 }
critic = { policy = "second", max_tokens = 6 }

[tasks.draw]
topic = ["sea", "sky"]

[[turns]]
role = "writer"
prompt = "{{ task.topic }}"
samples = 4
let.letters = "findall(writer, '[a-z]') | length"
reward = "letters"

[[turns]]
role = "critic"
prompt = "{{ writer }}"
samples = 3
let.capitals = "findall(critic, '[A-Z]') | length"
reward = "capitals"

[metrics]
letters = "mean(letters)"
capitals = "mean(capitals)"

[train]
steps = 3
tasks_per_step = 4

[log]
tokens = true
"#;

/// Replaces the model of a shipped scenario with a tiny random one.
pub const TINY_SMOL: &str =
    "models.smol={ init = { layers = 1, hidden = 16, heads = 2, context = 512 } }";

/// A tiny model is given a tool call and then an answer until it knows both, and plays at the last step.
pub const TAUGHT_CALL: &str = include_str!("../../../checks/scenarios/taught-call.toml");
pub const TAUGHT_CALL_TEXT: &str =
    "<tool_call>\n{\"name\": \"calc\", \"arguments\": {\"expression\": \"6*7\"}}\n</tool_call>";
