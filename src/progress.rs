//! Progress on standard error: a bar on a terminal, and plain lines elsewhere.

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use coevo_engine::{Event, Observer, Scenario, StepMetrics, printable};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

const DOWNLOAD_TEMPLATE: &str = "{msg} [{bar:24}] {bytes}/{total_bytes}, {eta} left";
const TRAINING_TEMPLATE: &str = "[{bar:24}] step {pos}/{len}{prefix}  {wide_msg}";
/// Files smaller than this arrive too quickly to be worth a mention.
const MIN_DOWNLOAD_BYTES: u64 = 16 << 20;
/// The least time between two plain lines about steps.
const LINE_INTERVAL: Duration = Duration::from_secs(1);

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
    /// If it is `quiet`, only warnings are shown. If it is `verbose`, so is what programs print.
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

    pub fn warn(&self, text: &str) {
        let line = format!("Warning: {}", printable(text));
        self.bar
            .suspend(|| drop(writeln!(std::io::stderr(), "{line}")));
    }

    /// `scenario` is the one that will be trained on, if any.
    pub fn observer(&self, scenario: Option<&Scenario>) -> Observer {
        let metric_names = scenario.map_or(Vec::new(), |scenario| {
            let rewards = scenario.roles.keys().map(|role| format!("{role}/reward"));
            scenario.metric_names().into_iter().chain(rewards).collect()
        });
        let printer = Mutex::new(EventPrinter {
            bar: self.bar.clone(),
            first_step: None,
            total_steps: scenario.map_or(0, |scenario| scenario.train.steps),
            metric_names,
            downloading: String::new(),
            last_line_at: None,
        });
        let quiet = self.quiet;
        let verbose = self.verbose;
        Arc::new(move |event| {
            if let Ok(mut printer) = printer.lock()
                && (verbose || !matches!(event, Event::Printed { .. }))
                && (!quiet || matches!(event, Event::Warning { .. }))
            {
                printer.show(event);
            }
        })
    }
}

struct EventPrinter {
    bar: ProgressBar,
    total_steps: u64,
    /// The metrics that are shown beside the bar.
    metric_names: Vec<String>,
    /// The file that is being downloaded.
    downloading: String,
    /// When the last plain line about training was printed.
    last_line_at: Option<Instant>,
    /// The first step that this process completed, and when. The time left is estimated from it.
    first_step: Option<(u64, Instant)>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .expect("the templates are valid")
        .progress_chars("=> ")
}

impl EventPrinter {
    fn show(&mut self, event: Event) {
        match event {
            Event::Download {
                file, done, total, ..
            } if total >= MIN_DOWNLOAD_BYTES && done < total => {
                if self.downloading != file {
                    self.downloading = file.to_owned();
                    self.print_line(&format!("Downloading {file} ({} MB)", total / 1_000_000));
                    self.restart_bar(DOWNLOAD_TEMPLATE, total, file);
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
                self.print_line(&format!(
                    "Writing to {} ({devices})",
                    folder.path().display()
                ));
                if let Some(step) = resumed {
                    self.print_line(&format!("Resuming after step {step}"));
                }
                self.restart_bar(TRAINING_TEMPLATE, self.total_steps, "");
                self.bar.set_position(resumed.unwrap_or(0));
                self.bar.enable_steady_tick(Duration::from_millis(500));
            }
            // Outside a run there is no bar to carry the message.
            Event::Working { what, .. } if self.bar.length() != Some(self.total_steps) => {
                self.print_line(what)
            }
            Event::Working { what, .. } if self.bar.is_hidden() && self.line_is_due() => {
                self.print_line(what);
                self.last_line_at = Some(Instant::now());
            }
            Event::Working { what, .. } => self.bar.set_message(what.to_owned()),
            Event::Warning { text, .. } => self.print_line(&format!("Warning: {text}")),
            Event::Printed { program, text, .. } => {
                for line in text.lines() {
                    self.print_line(&format!("[{program}] {line}"));
                }
            }
            Event::Step { metrics, .. } => self.show_step(metrics),
            _ => {}
        }
    }

    fn show_step(&mut self, StepMetrics { step, values }: &StepMetrics) {
        let total = self.total_steps;
        let format_metric = |(name, value): (&String, &f64)| format!("{name} {value:.3}");
        let shown = self
            .metric_names
            .iter()
            .filter_map(|name| values.get_key_value(name));
        let metrics = shown.map(format_metric).collect::<Vec<_>>().join("  ");
        let time_left = self.time_left(*step);
        let is_due = *step == total || self.line_is_due();
        if self.bar.is_hidden() && *step > 0 && is_due {
            self.print_line(&format!("step {step}/{total}{time_left}  {metrics}"));
            self.last_line_at = Some(Instant::now());
        }
        self.bar.set_position(*step);
        self.bar.set_prefix(time_left);
        self.bar.set_message(metrics);

        let evaluated = values.iter().filter(|(name, _)| name.starts_with("eval/"));
        for metric in evaluated.map(format_metric) {
            self.print_line(&format!("step {step}/{total}  {metric}"));
        }
    }

    /// Such as ", 3m left". It is empty until two steps have been timed, and after the last step.
    fn time_left(&mut self, step: u64) -> String {
        let (first, since) = *self.first_step.get_or_insert((step, Instant::now()));
        let done = step - first;
        let remaining = self.total_steps - step;
        if done == 0 || remaining == 0 {
            return String::new();
        }
        let left = since.elapsed().mul_f64(remaining as f64 / done as f64);
        format!(", {:#} left", HumanDuration(left))
    }

    fn line_is_due(&self) -> bool {
        self.last_line_at
            .is_none_or(|last| last.elapsed() >= LINE_INTERVAL)
    }

    fn restart_bar(&self, template: &str, length: u64, message: &str) {
        self.bar.set_length(length);
        self.bar.reset();
        self.bar.set_style(style(template));
        self.bar.set_message(message.to_owned());
    }

    fn print_line(&self, text: &str) {
        // A closed standard error is no reason to stop training.
        let _ = self
            .bar
            .suspend(|| writeln!(std::io::stderr(), "{}", printable(text)));
    }
}
