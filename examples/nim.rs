//! coevo as a library: a tiny model learns Nim from a game and a reward that are written in Rust.
//!
//! `cargo run --release --example nim`

use std::path::PathBuf;
use std::sync::Arc;

use coevo_engine::{
    Observer, Options, Plan, Position, Result, RunFolder, Scenario, Source, Summary, run,
};

const SCENARIO: &str = r#"
models.tiny.init = { layers = 1, hidden = 32, heads = 4, context = 32 }
policies.player = { model = "tiny", train = "full", lr = 3e-3, entropy = 0.05 }
game = { native = true, seats = ["first", "second"] }
functions.hurry.native = true
metrics.first_wins = "returns[0] > 0"
train = { steps = 60, tasks_per_step = 64, checkpoint_every = 60 }

[roles]
first = { policy = "player", advantage = [{ by = ["state"], of = "hurry(returns[seat], path.first | length)" }] }
second = { policy = "player", advantage = [{ by = ["state"] }] }
"#;

/// The players take turns to remove 1 or 2 stones, and whoever takes the last one wins. The pile
/// starts with 4, 5 or 7 stones, from which the first player can always win.
fn nim(seed: u32, moves: &[String]) -> Position {
    let taken: u32 = moves
        .iter()
        .filter_map(|count| count.parse::<u32>().ok())
        .sum();
    let left = [4, 5, 7][seed as usize % 3] - taken;
    let seat = moves.len() % 2;
    if left == 0 {
        // The player who would move now has lost.
        let mut returns = vec![1.0, 1.0];
        returns[seat] = -1.0;
        return Position::Over { returns };
    }
    Position::Move {
        seat,
        view: left.to_string(),
        legal: (1..=left.min(2)).map(|count| count.to_string()).collect(),
    }
}

fn train(out: Option<PathBuf>) -> Result<RunFolder> {
    let scenario = Scenario::load(&Source::text("nim.toml".as_ref(), SCENARIO)?, &[])?;
    let observer: Observer = Arc::new(|_| {});
    // A custom reward, in which each of its moves costs the first player a little.
    let plan = Plan::new(&scenario, "cpu", &observer)?
        .with_game(nim)
        .with_function("hurry", |arguments| {
            let numbers: Vec<_> = arguments.iter().map(|value| value.as_f64()).collect();
            match numbers[..] {
                [Some(result), Some(moves)] => Ok((result - 0.05 * moves).into()),
                _ => Err("it takes a result and a number of moves".to_owned()),
            }
        });
    let mut options = Options::default();
    options.out = out;
    run(&plan, &options, &observer)
}

fn main() -> Result<()> {
    println!("{}", Summary::read(&train(None)?)?);
    Ok(())
}

#[test]
fn the_first_seat_learns_to_win() {
    let folder = tempfile::tempdir().unwrap();
    let run = train(Some(folder.path().join("run"))).unwrap();
    let log = std::fs::read_to_string(run.path().join("metrics.jsonl")).unwrap();
    let wins = |line: Option<&str>| {
        serde_json::from_str::<serde_json::Value>(line.unwrap()).unwrap()["first_wins"]
            .as_f64()
            .unwrap()
    };
    assert!(
        wins(log.lines().next()) < 0.7 && wins(log.lines().last()) > 0.85,
        "{log}"
    );
}
