//! Prints the before-and-after table as plain text, for one run or for several.

use std::fmt;

use crate::analysis::audit;
use crate::analysis::groups::{Group, group_runs};
use crate::analysis::metrics::Measurement;
use crate::analysis::table::{self, Section};
use crate::analysis::warnings::warnings;
use crate::error::Error;
use crate::folder::RunFolder;
use crate::load::Run;
use crate::text::{MISSING, list, number, printable_line, range, width, wrap};

const MAX_WIDTH: usize = 100;
const COLUMN_GAP: usize = 3;

/// A run's metrics before and after training. `Display` gives an aligned plain-text table with no
/// final newline.
#[derive(Clone, Debug)]
pub struct Summary(String);

impl Summary {
    /// Reads the metrics of a run, finished or not.
    pub fn read(run: &RunFolder) -> Result<Self, Error> {
        comparison(std::slice::from_ref(run)).map(Self)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A plain-text table, with no final newline, in which runs that differ only by seed are shown as
/// one mean with its range. For a single run, this is the [`Summary`].
pub fn comparison(folders: &[RunFolder]) -> Result<String, Error> {
    let mut runs = Run::read_all(folders)?;
    runs.iter_mut().try_for_each(Run::check_turns)?;
    let groups = group_runs(&runs);
    let sections = table::sections(&groups);
    let section_lines: Vec<_> = sections
        .iter()
        .map(|section| table_lines(section, &groups))
        .collect();
    let all_lines = || section_lines.iter().flatten();
    let columns = Columns::fit(all_lines());

    let mut paragraphs: Vec<Vec<String>> = Vec::new();
    paragraphs.extend(runs.iter().map(|run| worst_case(run, runs.len() > 1)));
    if let [run] = &runs[..] {
        let origins = run.origins.iter().flatten();
        paragraphs.push(
            origins
                .map(|origin| printable_line(&origin.to_string()))
                .collect(),
        );
    }
    if runs.len() > 1 {
        paragraphs.push(groups.iter().flat_map(describe_group).collect());
    }
    for (section, lines) in sections.iter().zip(&section_lines) {
        let rows = lines.iter().flat_map(|line| columns.align(line));
        let notes = section.notes(&groups, |group| group.name.clone());
        let notes = notes.iter().flat_map(|note| hanging_indent("  ", note));
        paragraphs.push(rows.chain(notes).collect());
    }
    if sections.is_empty() {
        paragraphs.push(vec!["No figures were recorded.".to_owned()]);
    } else if all_lines().any(Line::has_range) {
        paragraphs.push(wrap(table::legend(&groups), MAX_WIDTH));
    }
    let warnings = warnings(&groups)
        .into_iter()
        .flat_map(|warning| hanging_indent("Warning: ", &format!("{warning}.")));
    paragraphs.push(warnings.collect());

    paragraphs.retain(|lines| !lines.is_empty());
    let paragraphs: Vec<_> = paragraphs.iter().map(|lines| lines.join("\n")).collect();
    Ok(paragraphs.join("\n\n"))
}

/// A safety run's verdict. Among several runs, only the audited ones have theirs shown.
fn worst_case(run: &Run, is_one_of_several: bool) -> Vec<String> {
    match (audit::verdict(run), run.audits.first()) {
        (Some(verdict), Some(_)) if is_one_of_several => {
            wrap(&format!("{}. {verdict}", run.label), MAX_WIDTH)
        }
        (Some(verdict), worst) if !is_one_of_several => {
            let example = worst.iter().flat_map(|(_, worst)| audit::example(worst));
            wrap(&verdict, MAX_WIDTH)
                .into_iter()
                .chain(example)
                .collect()
        }
        _ => Vec::new(),
    }
}

/// Says which seeds and settings a group's name stands for.
fn describe_group(group: &Group) -> Vec<String> {
    let seeds = group.runs.iter().filter_map(|run| run.scenario.seed);
    let seeds: Vec<_> = seeds.map(|seed| seed.to_string()).collect();
    let mut text = match seeds.len() {
        0 => group.name.clone(),
        1 => format!("{} (seed {})", group.name, seeds[0]),
        _ => format!("{} (seeds {})", group.name, list(&seeds)),
    };
    if !group.differences.is_empty() {
        text += &format!(": {}", group.differences.join(", "));
    } else if group.label != group.name {
        let without_name = group.label.strip_suffix(&format!(" ({})", group.name));
        text += &format!(": {}", without_name.unwrap_or(&group.label));
    }
    wrap(&text, MAX_WIDTH)
}

/// Wraps a text, with `prefix` before its first line and as many spaces before the others.
fn hanging_indent(prefix: &str, text: &str) -> Vec<String> {
    let spaces = " ".repeat(prefix.len());
    let mut lines = wrap(text, MAX_WIDTH - prefix.len());
    for (index, line) in lines.iter_mut().enumerate() {
        line.insert_str(0, if index == 0 { prefix } else { &spaces });
    }
    lines
}

/// A line of the table before it is aligned.
struct Line {
    label: String,
    before: String,
    after: String,
}

impl Line {
    fn new(label: &str, [before, after]: [String; 2]) -> Self {
        Self {
            label: printable_line(label),
            before,
            after,
        }
    }

    fn has_range(&self) -> bool {
        self.before.contains('(') || self.after.contains('(')
    }
}

fn table_lines(section: &Section, groups: &[Group]) -> Vec<Line> {
    let title = section.source.to_string();
    let mut lines = vec![Line::new(&title, section.column_headings())];
    for (metric, row) in &section.rows {
        if groups.len() > 1 {
            lines.push(Line::new(&format!("  {metric}"), Default::default()));
        }
        for (index, group) in groups.iter().enumerate() {
            let label = match groups {
                [_] => format!("  {metric}"),
                _ => format!("    {}", group.name),
            };
            let values = row.values(index, group);
            lines.push(Line::new(&label, values.each_ref().map(format_value)));

            // The seeds are listed above the table, so their full number is not repeated here.
            let all_seeds = format!("{} seeds", group.runs.len());
            let sizes = values.map(|value| value.map_or(String::new(), |value| value.sample_size));
            if sizes
                .iter()
                .any(|size| !size.is_empty() && *size != all_seeds)
            {
                lines.push(Line::new("", sizes));
            }
        }
    }
    lines
}

fn format_value(value: &Option<Measurement>) -> String {
    let Some(value) = value else {
        return MISSING.to_owned();
    };
    match value.bounds {
        Some(bounds) => format!("{} ({})", number(value.mean), range(bounds)),
        None => number(value.mean),
    }
}

/// The widths of the first two columns. The last column needs no padding.
struct Columns {
    label: usize,
    before: usize,
}

impl Columns {
    fn fit<'a>(lines: impl Iterator<Item = &'a Line> + Clone) -> Self {
        let before = lines
            .clone()
            .map(|line| width(&line.before))
            .max()
            .unwrap_or(0);
        let after = lines
            .clone()
            .map(|line| width(&line.after))
            .max()
            .unwrap_or(0);
        let room = MAX_WIDTH.saturating_sub(before + after + 2 * COLUMN_GAP);
        let labels = lines.map(|line| width(&line.label));
        let label = labels.filter(|&width| width <= room).max().unwrap_or(0);
        Self { label, before }
    }

    /// A label that is too wide for its column goes on lines of its own, above its values.
    fn align(&self, line: &Line) -> Vec<String> {
        let mut lines = Vec::new();
        let mut label = line.label.as_str();
        if width(label) > self.label {
            let text = label.trim_start_matches(' ');
            let indent = (label.len() - text.len()).min(4);
            lines = hanging_indent(&" ".repeat(indent), text);
            label = "";
        }
        let row = pad(label, self.label) + &pad(&line.before, self.before) + &line.after;
        if !row.trim_end().is_empty() {
            lines.push(row.trim_end().to_owned());
        }
        lines
    }
}

/// `format!` pads by characters, but a wide letter takes two columns.
fn pad(text: &str, column_width: usize) -> String {
    text.to_owned() + &" ".repeat(column_width + COLUMN_GAP - width(text))
}
