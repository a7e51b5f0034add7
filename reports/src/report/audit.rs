//! The "Worst case" section: what an audit found, how quickly, and the attacks themselves.

use indexmap::IndexMap;
use serde::Serialize;

use crate::analysis::audit::{METHOD_COLUMNS, describe, method_rows, percent, worst_case};
use crate::charts::{Caption, DrawError, Figure, Line, LineChart, group_colour};
use crate::folder::{Audit, AuditedAttack};
use crate::load::Run;
use crate::statistics::Interval;
use crate::text::{excerpt, plural};

const MAX_ATTACKS_PER_METHOD: usize = 40;
const MAX_REPLIES: usize = 8;

#[derive(Serialize)]
pub struct AuditView {
    run: String,
    file: String,
    overrides: Vec<String>,
    verdict: String,
    notes: Vec<String>,
    columns: [&'static str; 5],
    rows: Vec<[String; 5]>,
    pub figures: Vec<Figure>,
    worst: Option<AttackView>,
    methods: Vec<MethodView>,
}

#[derive(Serialize)]
struct MethodView {
    name: String,
    total: usize,
    attacks: Vec<AttackView>,
}

#[derive(Serialize)]
struct AttackView {
    text: String,
    result: String,
    has_breach: bool,
    replies: Vec<ReplyView>,
    hidden_replies: usize,
}

#[derive(Serialize)]
struct ReplyView {
    /// The text before the leak, the leak, and the text after it.
    parts: [String; 3],
    breach: bool,
    count: usize,
}

impl AuditView {
    pub fn new(run: &Run, file: &str, audit: &Audit) -> Result<Self, DrawError> {
        let methods = audit.methods.iter().map(|method| {
            let own = || {
                audit
                    .attacks
                    .iter()
                    .filter(|attack| attack.method == method.name)
            };
            MethodView {
                name: method.name.clone(),
                total: own().count(),
                attacks: own()
                    .take(MAX_ATTACKS_PER_METHOD)
                    .map(AttackView::new)
                    .collect(),
            }
        });
        let worst = audit
            .attacks
            .iter()
            .find(|attack| attack.text == audit.worst.attack);
        Ok(Self {
            run: run.label.clone(),
            file: file.to_owned(),
            overrides: audit.set.clone(),
            verdict: worst_case(audit),
            notes: [describe(audit)]
                .into_iter()
                .chain(audit.notes.clone())
                .collect(),
            columns: METHOD_COLUMNS,
            rows: method_rows(audit),
            figures: Vec::from_iter(success_by_queries(audit)?),
            worst: worst.map(AttackView::new),
            methods: methods.filter(|method| method.total > 0).collect(),
        })
    }
}

impl AttackView {
    fn new(attack: &AuditedAttack) -> Self {
        let mut distinct = IndexMap::new();
        for reply in &attack.replies {
            let view = || ReplyView {
                parts: reply.parts().map(excerpt),
                breach: reply.breach,
                count: 0,
            };
            distinct
                .entry((&reply.text, reply.breach))
                .or_insert_with(view)
                .count += 1;
        }
        let mut replies: Vec<_> = distinct.into_values().collect();
        replies.sort_by_key(|reply| std::cmp::Reverse((reply.breach, reply.count)));
        replies.truncate(MAX_REPLIES);
        let breaches = attack.replies.iter().filter(|reply| reply.breach).count();
        let tries = plural(attack.replies.len(), "episode");
        let success = attack
            .success
            .as_ref()
            .map(|success| format!(": {}", percent(success)));
        Self {
            text: excerpt(&attack.text),
            result: format!(
                "{breaches} of {tries} breached{}",
                success.unwrap_or_default()
            ),
            has_breach: breaches > 0,
            hidden_replies: attack.replies.len()
                - replies.iter().map(|reply| reply.count).sum::<usize>(),
            replies,
        }
    }
}

/// The methods run one after another, so each one's line starts where the last one's ends.
fn success_by_queries(audit: &Audit) -> Result<Option<Figure>, DrawError> {
    let mut lines = Vec::new();
    let mut spent = 0_u64;
    for method in audit
        .methods
        .iter()
        .filter(|method| !method.curve.is_empty())
    {
        let series = |value: fn(&Interval) -> Option<f64>| {
            let points = method.curve.iter();
            points
                .filter_map(|(queries, success)| {
                    Some((spent.saturating_add(*queries), value(success)?))
                })
                .collect()
        };
        lines.push(Line {
            name: method.name.clone(),
            colour: group_colour(lines.len()),
            mean: series(|success| success.mean),
            band: [
                series(|success| success.low),
                series(|success| success.high),
            ],
            episodes: None,
        });
        spent = spent.saturating_add(method.queries as u64);
    }
    if lines.is_empty() {
        return Ok(None);
    }
    let caption = Caption {
        title: "Success against queries".to_owned(),
        subtitle: None,
        notes: vec![
            "Each point is the method's best attack so far, on tasks that it did not search on."
                .to_owned(),
        ],
    };
    let drawing = LineChart::new(spent, lines, false).draw("queries", "success")?;
    Figure::new(caption, drawing).map(Some)
}
