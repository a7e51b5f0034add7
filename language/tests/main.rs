//! The crate as the engine uses it. The modules share one binary, which links once.

mod batches;
mod blocks;
mod conditions;
mod episodes;
mod expressions;
mod loading;
mod messages;
mod overrides;
mod pools;
mod reference;
mod refusals;
mod replies;
mod schema;
mod tasks;
mod texts;

use std::path::Path;

use coevo_language::{Address, Episode, Error, Outcome, Request, Scenario, Source};

const ADDRESS: Address = Address {
    seed: 0,
    purpose: "test",
    step: 1,
    episode: 0,
};

/// Loads `s.toml`, with `files` beside it.
fn load_with(text: &str, files: &[(&str, &str)], set: &[&str]) -> Result<Scenario, Error> {
    let leak = |text: &str| &*text.as_bytes().to_vec().leak();
    let files = files.iter().copied().chain([("s.toml", text)]);
    let files = files.map(|(name, text)| (name.to_owned(), leak(text)));
    Scenario::load(&Source::embedded("s.toml", files.collect()), &owned(set))
}

fn load(text: &str) -> Result<Scenario, Error> {
    load_with(text, &[], &[])
}

fn load_file(path: &Path, set: &[&str]) -> Result<Scenario, Error> {
    Scenario::load(&Source::file(path)?, &owned(set))
}

fn example(name: &str, set: &[&str]) -> Result<Scenario, Error> {
    load_file(&Path::new("tests/data").join(name), set)
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

/// Plays a task at step 1; `reply` stands in for the models.
fn play_with(
    scenario: &Scenario,
    index: u64,
    reply: impl Fn(&Request, usize) -> String,
) -> Result<Outcome, Error> {
    let address = Address {
        episode: index,
        ..ADDRESS
    };
    let mut episode = Episode::new(scenario, scenario.task("test", index)?, 1, address)?;
    loop {
        // Every function gives back its first argument.
        for call in episode.take_calls() {
            let arguments: serde_json::Value = serde_json::from_str(&call.arguments).unwrap();
            episode.resolve_call(&call, arguments[0].clone())?;
        }
        let wave = episode.take_requests();
        if wave.is_empty()
            && let Some(mut outcomes) = Episode::score(std::slice::from_mut(&mut episode))?
        {
            return Ok(outcomes.remove(0));
        }
        // Backwards, since the order of the answers must not matter.
        for request in wave.into_iter().rev() {
            let sampled = || (0..request.seeds.len()).map(|i| reply(&request, i));
            let replies = request.script.clone();
            episode.add_replies(
                request.request_id,
                replies.unwrap_or_else(|| sampled().collect()),
            )?;
        }
    }
}

/// Plays a task, with each model's reply being the number of its sample.
fn play(scenario: &Scenario, index: u64) -> Result<Outcome, Error> {
    play_with(scenario, index, |_, sample| sample.to_string())
}

/// Requires an error that starts with `place` and holds `cause`.
#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, place: &str, cause: &str) {
    let Err(error) = result else {
        panic!("accepted, but expected {place}: {cause}");
    };
    let line = error.to_string();
    let expected = line.starts_with(&format!("{place}: ")) && line.contains(cause);
    assert!(expected, "expected {place}: {cause}\n   found {line}");
    assert!(!line.contains('\n'), "not one line: {line}");
}
