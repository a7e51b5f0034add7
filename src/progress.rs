//! Progress on standard error: a bar on a terminal, and plain lines elsewhere.

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use coevo_engine::{Event, Observer, Scenario, StepMetrics, printable};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

const DOWNLOADING: &str = "{msg} [{bar:24}] {bytes}/{total_bytes}, {eta} left";
const TRAINING: &str = "[{bar:24}] step {pos}/{len}{prefix}  {wide_msg}";
/// Files smaller than this arrive too quickly to be worth a mention.
const LARGE_FILE: u64 = 16 << 20;
/// The least time between two plain lines about steps.
const LINE_EVERY: Duration = Duration::from_secs(1);

/// Clears its bar when dropped, so that results and errors start on a clean line.
pub struct Progress {
    bar: ProgressBar,
    quiet: bool,
    verbose: bool,
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl Progress {
    /// If it is `quiet`, only warnings are shown; if it is `verbose`, what programs print is too.
    pub fn new(quiet: bool, verbose: bool) -> Self {
        let bar = if quiet {
            ProgressBar::hidden()
        } else {
            ProgressBar::no_length()
        };
        Self {
            bar: bar.with_style(style("")),
            quiet,
            verbose,
        }
    }

    /// `scenario` is the one that will be trained on, if any.
    pub fn observer(&self, scenario: Option<&Scenario>) -> Observer {
        let shown = scenario.map_or(Vec::new(), |scenario| {
            let rewards = scenario.roles.keys().map(|role| format!("{role}/reward"));
            scenario.metric_names().into_iter().chain(rewards).collect()
        });
        let display = Mutex::new(Display {
            bar: self.bar.clone(),
            first: None,
            steps: scenario.map_or(0, |scenario| scenario.train.steps),
            shown,
            file: String::new(),
            last_line: None,
        });
        let quiet = self.quiet;
        let verbose = self.verbose;
        Arc::new(move |event| {
            if let Ok(mut display) = display.lock()
                && (verbose || !matches!(event, Event::Printed { .. }))
                && (!quiet || matches!(event, Event::Warning { .. }))
            {
                display.show(event);
            }
        })
    }
}

struct Display {
    bar: ProgressBar,
    steps: u64,
    /// The figures that follow the bar.
    shown: Vec<String>,
    /// The one being downloaded.
    file: String,
    last_line: Option<Instant>,
    /// The first step that ended here, and when.
    first: Option<(u64, Instant)>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .expect("the templates are valid")
        .progress_chars("=> ")
}

impl Display {
    fn show(&mut self, event: Event) {
        match event {
            Event::Download {
                file, done, total, ..
            } if total >= LARGE_FILE && done < total => {
                if self.file != file {
                    self.file = file.to_owned();
                    self.line(&format!("Downloading {file} ({} MB)", total / 1_000_000));
                    self.restart(DOWNLOADING, total, file);
                }
                self.bar.set_position(done);
            }
            Event::Start {
                folder,
                devices,
                resumed,
                ..
            } => {
                let devices = if devices.is_empty() {
                    "no models"
                } else {
                    devices
                };
                self.line(&format!(
                    "Writing to {} ({devices})",
                    folder.path().display()
                ));
                if let Some(step) = resumed {
                    self.line(&format!("Resuming after step {step}"));
                }
                self.restart(TRAINING, self.steps, "");
                self.bar.set_position(resumed.unwrap_or(0));
                self.bar.enable_steady_tick(Duration::from_millis(500));
            }
            // Outside a run there is no bar to carry the message.
            Event::Working { what, .. } if self.bar.length() != Some(self.steps) => self.line(what),
            Event::Working { what, .. } if self.bar.is_hidden() && self.line_is_due() => {
                self.line(what);
                self.last_line = Some(Instant::now());
            }
            Event::Working { what, .. } => self.bar.set_message(what.to_owned()),
            Event::Warning { text, .. } => self.line(&format!("Warning: {text}")),
            Event::Printed { program, text, .. } => text
                .lines()
                .for_each(|text| self.line(&format!("[{program}] {text}"))),
            Event::Step { metrics, .. } => self.step(metrics),
            _ => {}
        }
    }

    fn step(&mut self, StepMetrics { step, values }: &StepMetrics) {
        let figure = |(name, value): (&String, &f64)| format!("{name} {value:.3}");
        let shown = self
            .shown
            .iter()
            .filter_map(|name| values.get_key_value(name));
        let figures = shown.map(figure).collect::<Vec<_>>().join("  ");
        let (first, since) = *self.first.get_or_insert((*step, Instant::now()));
        let left = match (step - first, self.steps - step) {
            (0, _) | (_, 0) => String::new(),
            (done, left) => format!(
                ", {:#} left",
                HumanDuration(since.elapsed().mul_f64(left as f64 / done as f64))
            ),
        };
        let due = *step == self.steps || self.line_is_due();
        if self.bar.is_hidden() && *step > 0 && due {
            self.line(&format!("step {step}/{}{left}  {figures}", self.steps));
            self.last_line = Some(Instant::now());
        }
        self.bar.set_position(*step);
        self.bar.set_prefix(left);
        self.bar.set_message(figures);

        let evaluated = values.iter().filter(|(name, _)| name.starts_with("eval/"));
        for figure in evaluated.map(figure) {
            self.line(&format!("step {step}/{}  {figure}", self.steps));
        }
    }

    fn line_is_due(&self) -> bool {
        self.last_line
            .is_none_or(|last| last.elapsed() >= LINE_EVERY)
    }

    fn restart(&self, template: &str, length: u64, message: &str) {
        self.bar.set_length(length);
        self.bar.reset();
        self.bar.set_style(style(template));
        self.bar.set_message(message.to_owned());
    }

    fn line(&self, text: &str) {
        // A closed standard error is no reason to stop training.
        let _ = self
            .bar
            .suspend(|| writeln!(std::io::stderr(), "{}", printable(text)));
    }
}
