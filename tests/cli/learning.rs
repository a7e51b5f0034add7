//! Training makes the roles better at what they are paid for.

use serde_json::Value;

use crate::support::*;

#[test]
fn each_role_learns_its_own_reward() {
    for train in ["lora", "full"] {
        let settings = ["first", "second"].map(|policy| format!("policies.{policy}.train={train}"));
        let more = ["train.steps=40", "models.tiny.init.hidden=128"];
        let run = TestDir::new(WRITER_AND_CRITIC)
            .run("run", &[&settings[0], &settings[1], more[0], more[1]]);
        // By chance a tenth of the six tokens are of the wanted kind.
        for metric in ["letters", "capitals"] {
            let series = run.series(metric);
            let before = series[0];
            let after = mean(&series[35..]);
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
    let run = TestDir::new(scenario).run("run", &[]);
    // All four control tokens decode to nothing; 256 is the one that ends a reply.
    let ends = |step: u64| {
        let ended =
            |turn: &&Value| turn["step"] == step && turn["token_ids"] == serde_json::json!([256]);
        run.turns.iter().filter(ended).count()
    };
    assert!(ends(1) < 10 && ends(25) > 30, "{} to {}", ends(1), ends(25));
}

/// With rewards of 1 and 0, the best policy under an entropy bonus or a KL term has a closed form.
#[test]
fn entropy_and_kl_hold_a_policy_where_theory_puts_it() {
    let dir = TestDir::new(
        r#"
        models.tiny.init = { layers = 1, hidden = 16, heads = 2 }
        policies.only = { model = "tiny", train = "full", lr = "ramp(3e-3, 0, step / steps)" }
        roles.coin = { policy = "only", advantage = [{ scale = "none" }] }
        train = { steps = 120, tasks_per_step = 1, checkpoint_every = 1000 }
        log = { tokens = true, every = 120 }
        [[turns]]
        role = "coin"
        prompt = "toss"
        choices = "['h', 't']"
        samples = 256
        reward = "coin == 'h'"
        "#,
    );
    let log_odds = |out: &str, settings: &[&str]| {
        let run = dir.run(out, settings);
        let heads = run.turns.iter().find(|turn| turn["text"] == "h").unwrap();
        let probability = number(&heads["logprobs"][0]).exp();
        (probability / (1.0 - probability)).ln()
    };
    assert!(log_odds("plain", &[]) > 3.0);
    let held = log_odds("entropy", &["policies.only.entropy=1"]);
    assert!((held - 1.0).abs() < 0.1, "{held}");
    // The estimator's gradient is that of KL(reference, policy): p(1 - p) = kl * (p - reference).
    let probability = |log_odds: f64| 1.0 / (1.0 + (-log_odds).exp());
    let reference = probability(log_odds("idle", &["policies.only.lr=0"]));
    let pulled = probability(log_odds("kl", &["policies.only.kl=1"]));
    assert!(
        (pulled * (1.0 - pulled) - (pulled - reference)).abs() < 0.02,
        "{reference} to {pulled}"
    );
}
