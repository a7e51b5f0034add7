//! `coevo run`: one seed or several, and what to do next.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coevo_engine::{
    Error, Event, Model, Observer, Options, Plan, Result, RunFolder, Scenario, Summary, comparison,
    write_report,
};

use crate::arguments::ScenarioArgs;
use crate::progress::Progress;
use crate::{shipped, signals};

pub fn run(
    mut args: ScenarioArgs,
    mut options: Options,
    seeds: &[u64],
    progress: &Progress,
) -> Result<String> {
    let within = Path::new(".").join(&args.scenario);
    let beside = within
        .parent()
        .filter(|_| within.ends_with("scenario.toml"));
    if let Ok(run) = RunFolder::open(beside.unwrap_or(&args.scenario)) {
        options.out = options
            .out
            .or(options.resume.then(|| run.path().to_owned()));
        args.scenario = run.scenario_file();
    }
    let (source, set) = (shipped::source(&args.scenario)?, &args.settings.set);
    let train = |scenario: &Scenario, options: &Options| {
        let observer = stoppable(progress.observer(Some(scenario)), options);
        let run = coevo_engine::run(
            &Plan::for_run(scenario, &args.settings.device, options, &observer)?,
            options,
            &observer,
        )?;
        Ok::<_, Error>((Summary::read(&run)?, run))
    };
    let scenario = Scenario::load(&source, set)?;
    if seeds.is_empty() {
        let (summary, run) = train(&scenario, &options)?;
        return Ok(format!(
            "{summary}\n\n{}\n\nReport: {}",
            next_steps(&scenario, run.path()),
            run.report_file().display()
        ));
    }
    if (1..seeds.len()).any(|index| seeds[..index].contains(&seeds[index]))
        || set
            .iter()
            .any(|option| option.split('=').next() == Some("seed"))
    {
        return Err(Error::Input(
            "--seeds takes each seed once, and not beside --set seed".to_owned(),
        ));
    }
    let parent = options
        .out
        .take()
        .unwrap_or_else(|| seeds_folder(&scenario.name, options.resume));
    if RunFolder::claimed(&parent).is_some() {
        return Err(Error::Input(format!(
            "{} is one run; --seeds needs a folder for several",
            parent.display()
        )));
    }
    let (mut runs, mut text) = (Vec::new(), String::new());
    for seed in seeds {
        options.out = Some(parent.join(format!("seed-{seed}")));
        let (summary, run) = train(
            &Scenario::load(&source, &[&set[..], &[format!("seed={seed}")]].concat())?,
            &options,
        )?;
        text += &format!("Seed {seed}\n{summary}\n\n");
        runs.push(run);
    }
    let report = parent.join("report.html");
    write_report(&runs, &report)?;
    Ok(format!(
        "{text}{}\n\n{}\n\nReport: {}",
        comparison(&runs)?,
        next_steps(&scenario, runs[0].path()),
        report.display()
    ))
}

/// The first free one of `runs/NAME-seeds`, `runs/NAME-seeds-2` and so on; to resume, the one before.
fn seeds_folder(name: &str, resume: bool) -> PathBuf {
    let path = |number: u64| {
        Path::new("runs").join(if number < 2 {
            format!("{name}-seeds")
        } else {
            format!("{name}-seeds-{number}")
        })
    };
    path((1..).find(|&number| !path(number).exists()).unwrap_or(1) - u64::from(resume))
}

fn next_steps(scenario: &Scenario, run: &Path) -> String {
    let printed = run.join("logs");
    let printed = match printed.is_dir() {
        true => format!(
            "What the programs wrote to standard error is in {}\n\n",
            printed.display()
        ),
        false => String::new(),
    };
    let mut run = run.display().to_string();
    if run.contains(|c: char| !c.is_alphanumeric() && !"/._-".contains(c)) {
        run = format!("'{}'", run.replace('\'', r"'\''"));
    }
    let role = scenario.turns().into_iter().find_map(|turn| turn.role);
    let trained = scenario
        .policies
        .iter()
        .rfind(|(_, policy)| policy.tuning.is_some());
    let lines = [
        scenario
            .league
            .as_ref()
            .map(|_| ("Test it against its past", format!("eval {run}"))),
        role.map(|role| ("Take a seat", format!("play {run} --as {role}"))),
        Some((
            "Train for longer",
            format!(
                "run {run} --resume --set train.steps={}",
                (2 * scenario.train.steps).max(10)
            ),
        )),
        trained.map(|(name, policy)| {
            // An adapter is no use without a base that can be loaded.
            let merge = if matches!(scenario.models[&policy.model].origin, Model::Init { .. }) {
                " --merge"
            } else {
                ""
            };
            (
                "Use the weights",
                format!("export {run} --policy {name}{merge} --out {name}"),
            )
        }),
    ];
    let lines = lines
        .into_iter()
        .flatten()
        .map(|(what, command)| format!("\n  {what:26}coevo {command}"));
    format!("{printed}Next{}", lines.collect::<String>())
}

/// Until the run has started there is nothing to save, and a signal does what it always does.
fn stoppable(observer: Observer, options: &Options) -> Observer {
    let stop = options.stop.clone();
    Arc::new(move |event| {
        if matches!(event, Event::Start { .. }) {
            signals::stop_gently(&stop);
        }
        observer(event);
    })
}
