//! Training makes the roles better at what they are paid for.

use crate::*;

#[test]
fn each_role_learns_its_own_reward() {
    for train in ["lora", "full"] {
        let settings = ["first", "second"].map(|policy| format!("policies.{policy}.train={train}"));
        let more = ["train.steps=40", "models.tiny.init.hidden=128"];
        let run = Desk::new(DUET).run("run", &[&settings[0], &settings[1], more[0], more[1]]);
        // By chance a tenth of the six tokens are of the wanted kind.
        for metric in ["letters", "capitals"] {
            let series = run.series(metric);
            let (before, after) = (series[0], mean(&series[35..]));
            assert!(
                before < 1.2 && after > 2.5,
                "{train} {metric}: {before} to {after}"
            );
        }
    }
}

/// Ending is the only way to earn here, so this fails if the end token carries no loss.
#[test]
fn the_end_token_is_trained() {
    let scenario = r#"
        models.tiny.init = { layers = 1, hidden = 32, heads = 2, context = 64 }
        policies.only = { model = "tiny", train = "full", lr = 0.02 }
        roles.quiet = { policy = "only", max_tokens = 1 }
        train = { steps = 25, tasks_per_step = 1 }
        log.tokens = true
        [[turns]]
        role = "quiet"
        prompt = "hush"
        samples = 512
        reward = "quiet == ''"
    "#;
    let run = Desk::new(scenario).run("run", &[]);
    // All four control tokens decode to nothing; 256 is the one that ends a reply.
    let ends = |step: u64| {
        let ended =
            |turn: &&Value| turn["step"] == step && turn["token_ids"] == serde_json::json!([256]);
        run.turns.iter().filter(ended).count()
    };
    assert!(ends(1) < 10 && ends(25) > 30, "{} to {}", ends(1), ends(25));
}
