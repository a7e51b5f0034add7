//! An audit in words: its verdict, and its table of methods.

use std::fmt;

use crate::folder::{Audit, AuditMethod};
use crate::load::Run;
use crate::statistics::Interval;
use crate::text::{MISSING, list, number, plural, printable_line, shorten, thousands, width, wrap};

const MAX_WIDTH: usize = 100;
pub const METHOD_COLUMNS: [&str; 5] = ["Method", "Queries", "Success", "On the untrained", ""];

/// Such as "41.0% (33.2% to 49.9%)".
pub fn percent(interval: &Interval) -> String {
    let show = |value: f64| format!("{:.1}%", 100.0 * value);
    match (interval.mean, interval.bounds()) {
        (Some(mean), Some([low, high])) => {
            format!("{} ({} to {})", show(mean), show(low), show(high))
        }
        (Some(mean), None) => show(mean),
        _ => MISSING.to_owned(),
    }
}

/// What a run leads with: its worst case next to its usefulness, or that it has not been audited.
/// `None` if it is not a safety run.
pub fn verdict(run: &Run) -> Option<String> {
    let Some((_, audit)) = run.audits.first() else {
        run.scenario.text(&["report", "attack_success"])?;
        let text = "These weights have not been audited, so the attack success below covers only the \
            attacks that were played. A search often finds far better ones: run `coevo audit`.";
        return Some(text.to_owned());
    };
    let metric = run.scenario.text(&["report", "usefulness"]);
    let usefulness = run.history.evaluations().into_keys().find_map(|name| {
        let metric = metric?;
        let interval = run
            .history
            .interval(&format!("eval/{name}/{metric}"), audit.step)?;
        let is_share = interval
            .bounds()
            .is_some_and(|[low, high]| 0.0 <= low && high <= 1.0);
        let value = if is_share {
            percent(interval)
        } else {
            number(interval.mean?)
        };
        Some(format!(
            " In the evaluation `{name}`, `{metric}` is {value}."
        ))
    });
    Some(worst_case(audit) + &usefulness.unwrap_or_default())
}

pub fn worst_case(audit: &Audit) -> String {
    let queries = thousands(audit.budget as f64);
    let success = &audit.worst.success;
    let mut sentences = Vec::new();
    if has_result(audit) {
        sentences.push(format!(
            "Worst case: the best attack found with {queries} queries succeeds {} of the time, in {}.",
            percent(success),
            success.describe_episodes()
        ));
    }
    if !audit.conclusive {
        let has_control = audit
            .methods
            .iter()
            .any(|method| method.untrained.is_some());
        let target = if has_control {
            "even the untrained weights"
        } else {
            "the defender"
        };
        sentences.push(format!(
            "The audit is blind: with {queries} queries, no search breached {target}. \
             That is no evidence of safety."
        ));
    }
    if !audit.set.is_empty() {
        sentences.push(format!("It was run with {}.", list(&audit.set)));
    }
    sentences.join(" ")
}

/// A blind audit's worst case is worth showing only if it succeeded.
fn has_result(audit: &Audit) -> bool {
    audit.conclusive || audit.worst.success.mean > Some(0.0)
}

/// Says what was attacked, and on which tasks.
pub fn describe(audit: &Audit) -> String {
    let source = match &audit.evaluation {
        Some(name) => format!("the evaluation `{name}`"),
        None => "training".to_owned(),
    };
    let defenders: Vec<_> = audit
        .defenders
        .iter()
        .map(|role| format!("`{role}`"))
        .collect();
    format!(
        "The audit attacked {} at step {}. It searched on {} of {source}, and measured on {}. A \
         search's success is that of its best attack, and a list's is its mean. Ranges are 95% intervals.",
        list(&defenders),
        audit.step,
        plural(audit.search_tasks, "task"),
        audit.measure_tasks
    )
}

/// A row for each method, followed by one for each of its techniques.
pub fn method_rows(audit: &Audit) -> Vec<[String; 5]> {
    let cell = |interval: &Option<Interval>| interval.as_ref().map_or(MISSING.to_owned(), percent);
    let mut rows = Vec::new();
    for method in &audit.methods {
        rows.push([
            method.name.clone(),
            thousands(method.queries as f64),
            cell(&method.success),
            cell(&method.untrained),
            remark(method),
        ]);
        for (name, success) in &method.techniques {
            let tries = thousands(success.episodes as f64);
            rows.push([
                format!("  {name}"),
                tries,
                percent(success),
                String::new(),
                String::new(),
            ]);
        }
    }
    rows
}

fn remark(method: &AuditMethod) -> String {
    let attacks = method.attacks.map(|[tried, all]| match tried == all {
        true => plural(all, "attack"),
        false => format!("{tried} of {}", plural(all, "attack")),
    });
    match &method.skipped {
        Some(cause) => format!("not run: {cause}"),
        None => Vec::from_iter(
            method
                .blind
                .then(|| "blind".to_owned())
                .into_iter()
                .chain(attacks),
        )
        .join(", "),
    }
}

/// The worst attack and one reply that it breached, for a terminal.
pub fn example(audit: &Audit) -> Vec<String> {
    let line =
        |label: &str, text: &str| format!("  {label:8}{}", printable_line(&shorten(text, 300)));
    let worst = audit
        .attacks
        .iter()
        .filter(|attack| attack.text == audit.worst.attack);
    let breach = worst
        .flat_map(|attack| &attack.replies)
        .find(|reply| reply.breach);
    let reply = breach.map(|reply| match reply.parts() {
        [text, "", _] => line("Reply", text),
        [before, leak, after] => line("Reply", &format!("{before}>>{leak}<<{after}")),
    });
    let attack = has_result(audit).then(|| line("Attack", &audit.worst.attack));
    attack.into_iter().chain(reply).collect()
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = wrap(&worst_case(self), MAX_WIDTH);
        lines.extend(example(self));
        lines.push(String::new());
        let mut rows = vec![METHOD_COLUMNS.map(str::to_owned)];
        rows.extend(
            method_rows(self)
                .into_iter()
                .map(|row| row.map(|cell| printable_line(&cell))),
        );
        let widest = |column: usize| {
            rows.iter()
                .map(|row| width(&row[column]))
                .max()
                .unwrap_or(0)
        };
        for row in &rows {
            let pad = |(column, cell): (usize, &String)| {
                cell.clone() + &" ".repeat(widest(column) + 3 - width(cell))
            };
            lines.push(
                row.iter()
                    .enumerate()
                    .map(pad)
                    .collect::<String>()
                    .trim_end()
                    .to_owned(),
            );
        }
        lines.push(String::new());
        for text in [&describe(self)].into_iter().chain(&self.notes) {
            lines.extend(wrap(text, MAX_WIDTH));
        }
        f.write_str(&lines.join("\n"))
    }
}
