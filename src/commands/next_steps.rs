//! The commands that `coevo run` suggests once it has finished.

use std::path::Path;

use coevo_engine::{ModelOrigin, Scenario};

pub fn next_steps(scenario: &Scenario, run: &Path) -> String {
    let mut text = String::new();
    let logs = run.join("logs");
    if logs.is_dir() {
        text += &format!(
            "What the programs wrote to standard error is in {}\n\n",
            logs.display()
        );
    }
    text += "Next";
    let mut suggest = |purpose: &str, command: String| {
        text += &format!("\n  {purpose:26}coevo {command}");
    };

    let run = shell_quote(run);
    if scenario.roles.contains_key("attacker") && scenario.audit_setup().is_ok() {
        suggest("Search for attacks", format!("audit {run}"));
    }
    if scenario.league.is_some() {
        suggest("Test it against its past", format!("eval {run}"));
    }
    if let Some(role) = scenario.turns().into_iter().find_map(|turn| turn.role) {
        suggest("Take a seat", format!("play {run} --as {role}"));
    }
    let steps = (2 * scenario.train.steps).max(10);
    let patience = scenario.train.best.as_ref().and_then(|best| best.patience);
    let patience = patience.map_or(String::new(), |count| {
        format!(" --set train.best.patience={}", count.saturating_mul(2))
    });
    suggest(
        "Train for longer",
        format!("run {run} --resume --set train.steps={steps}{patience}"),
    );
    let mut policies = scenario.policies.iter();
    if let Some((name, policy)) =
        policies.rfind(|(_, policy)| policy.hyperparameters.is_some() && !policy.is_critic)
    {
        // An adapter on random weights has no base model to be loaded onto, so it must be merged.
        let has_random_base = matches!(
            scenario.models[&policy.model].origin,
            ModelOrigin::Init { .. }
        );
        let merge = if has_random_base { " --merge" } else { "" };
        suggest("Call it from your app", format!("serve {run}"));
        suggest(
            "Use the weights",
            format!("export {run} --policy {name}{merge} --out {name}"),
        );
    }
    text
}

fn shell_quote(path: &Path) -> String {
    let text = path.display().to_string();
    if text.contains(|c: char| !c.is_alphanumeric() && !"/._-".contains(c)) {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        text
    }
}
