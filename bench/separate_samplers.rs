//! Simulates `train.separate_samplers` on a cluster, with the engine's own rule for moving workers.
//!
//! The costs are assumed, and are roughly those of a 7B model on one H100 for each worker. Replies grow
//! as training goes on, so the right division of the workers changes.

use coevo_agents::Balance;
use std::hash::{DefaultHasher, Hash, Hasher};

const STEPS: usize = 200;
const REPLIES: f64 = 2048.0;
const PROMPT_TOKENS: f64 = 2000.0;
/// The mean length of a reply, at the first step and at the last.
const REPLY_TOKENS: [f64; 2] = [200.0, 4000.0];
/// The longest reply of a step, over the mean.
const LONGEST: f64 = 3.0;
/// The seconds that one more token of the longest reply takes, however many workers there are.
const TOKEN_SECONDS: f64 = 0.008;
/// One worker's tokens a second.
const READING_RATE: f64 = 30_000.0;
const SAMPLING_RATE: f64 = 8_000.0;
const UPDATING_RATE: f64 = 8_000.0;
/// Each time is off by up to this share.
const NOISE: f64 = 0.1;

/// The seconds that a step's sampling and its update take, on this many workers each.
fn seconds(step: usize, samplers: usize, updaters: usize) -> [f64; 2] {
    let [first, last] = REPLY_TOKENS;
    let tokens = first + (last - first) * step as f64 / STEPS as f64;
    let sampling = REPLIES * (PROMPT_TOKENS / READING_RATE + tokens / SAMPLING_RATE);
    let updating = REPLIES * (PROMPT_TOKENS + tokens) / UPDATING_RATE;
    [
        (sampling / samplers as f64 + LONGEST * tokens * TOKEN_SECONDS) * noise((step, 0)),
        updating / updaters as f64 * noise((step, 1)),
    ]
}

fn noise(key: (usize, u8)) -> f64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    1.0 + NOISE * (2.0 * hasher.finish() as f64 / u64::MAX as f64 - 1.0)
}

fn total(mut step_seconds: impl FnMut(usize) -> f64) -> f64 {
    (0..STEPS).map(&mut step_seconds).sum()
}

fn main() {
    println!("| Workers | Each does both | Half and half | The best fixed division | Moving |");
    println!("|---|---|---|---|---|");
    for workers in [8, 16, 32, 64, 128] {
        let shared = total(|step| seconds(step, workers, workers).iter().sum());
        let fixed = |samplers: usize| {
            total(|step| {
                let [sampling, updating] = seconds(step, samplers, workers - samplers);
                sampling.max(updating)
            })
        };
        let best = (1..workers).map(fixed).fold(f64::INFINITY, f64::min);
        let mut balance = Balance::even(workers).expect("there are several workers");
        let moving = total(|step| {
            let samplers = balance.samplers();
            let [sampling, updating] = seconds(step, samplers, workers - samplers);
            balance = balance.after(sampling, updating);
            sampling.max(updating)
        });
        let hours = [shared, fixed(workers / 2), best, moving]
            .map(|seconds| format!("{:.2}", seconds / 3600.0));
        println!("| {workers} | {} |", hours.join(" | "));
    }
}
