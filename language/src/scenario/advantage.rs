//! Advantage terms: what each turn is compared with. The engine does the arithmetic.

use std::sync::Arc;

use indexmap::IndexMap;

use super::League;
use crate::document::{Data, Entries, Node, Section};
use crate::error::Error;
use crate::expr::Formula;
use crate::names::{Bound, Moment};
use crate::rules::{Rules, compile};

/// One term of a role's advantage.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    /// The role whose turns get it. Turns of other roles may be in its groups.
    pub role: String,
    /// What is subtracted.
    pub baseline: Baseline,
    /// Whether it is divided by the group's deviation.
    pub scaled: bool,
    /// What a turn's value gains of the next by its role; 0 leaves it as it is.
    pub discount: f64,
}

/// What a turn's value is measured from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Baseline {
    /// The group's mean.
    Mean,
    /// The mean of the rest of the group.
    LeaveOneOut,
    /// A running mean over earlier steps, which keeps this share of its old value.
    Moving(f64),
    /// Nothing.
    None,
}

/// Something that the members of a group agree on.
pub(crate) enum By {
    Fork,
    Episode,
    Task,
    State,
    Turn,
    /// A role or a team: known from the file.
    Fixed(String),
    Value(Bound),
}

/// A term as it applies to one turn of the file.
pub(crate) struct Membership {
    pub(crate) term: usize,
    pub(crate) by: Vec<By>,
    pub(crate) of: Option<Bound>,
    pub(crate) among: Option<Bound>,
    /// Only on the turns of the term's own role.
    pub(crate) weight: Option<Bound>,
}

/// Reads every role's terms, and gives each scored turn its memberships.
pub(super) fn read(
    root: &mut Section,
    rules: &mut Rules,
    league: Option<&League>,
) -> Result<Vec<Term>, Error> {
    let mut terms = Vec::new();
    root.each("roles", |role, node| {
        let place = node.place.clone();
        let scored = rules
            .turns
            .iter()
            .any(|turn| turn.is_played_by(role) && turn.reward.is_some());
        let entries = node.table(role)?;
        if !scored {
            let cause = format!("`advantage` has no effect: no turn of `{role}` has a reward");
            return entries
                .get("advantage")
                .map_or(Ok(()), |node| Err(node.key.error(cause)));
        }
        // The default is not written back: an override may yet take the role's rewards away.
        let mut default = Node::new(Data::table(Entries::new()), &place);
        let node = entries.get_mut("advantage").unwrap_or(&mut default);
        let nodes = match &mut node.data {
            Data::List(nodes) if !nodes.is_empty() => &mut nodes[..],
            _ => std::slice::from_mut(node),
        };
        for node in nodes {
            let term = read_term(role, node, terms.len(), rules, league)?;
            terms.push(term);
        }
        Ok(())
    })?;
    Ok(terms)
}

fn read_term(
    role: &str,
    node: &mut Node,
    term: usize,
    rules: &mut Rules,
    league: Option<&League>,
) -> Result<Term, Error> {
    let place = node.place.clone();
    let text = |text: &str| Data::Text(text.to_owned());
    let mut section = node.section(
        "advantage",
        &[
            "by", "baseline", "scale", "weight", "of", "among", "decay", "discount",
        ],
    )?;
    let kinds = ["mean", "leave-one-out", "moving", "none"];
    let baseline = match section
        .or("baseline", text("mean"))
        .choice("baseline", &kinds)?
    {
        0 => Baseline::Mean,
        1 => Baseline::LeaveOneOut,
        2 => Baseline::Moving(section.fraction("decay", 0.95)?),
        _ => Baseline::None,
    };
    if !matches!(baseline, Baseline::Moving(_)) {
        section.forbid(&["decay"], "only a moving baseline decays")?;
    }
    let scaled = section.word("scale", &[("std", true), ("none", false)])?;
    let discount = section.fraction("discount", 0.0)?;

    let by = section.or(
        "by",
        Data::List(
            ["fork", "role"]
                .map(|key| Node::new(text(key), &place))
                .into(),
        ),
    );
    let Data::List(keys) = &by.data else {
        return Err(by.expected("by", "a list"));
    };
    let mut formulas = IndexMap::new();
    for node in keys {
        let key = node.text("by")?;
        if matches!(baseline, Baseline::Moving(_)) && matches!(key, "fork" | "episode") {
            let cause =
                format!("a moving baseline outlives the step, and a group by `{key}` does not");
            return Err(node.place.error(cause).with_help("write by = [\"role\"]"));
        }
        let formula = match key {
            "fork" | "episode" | "task" | "state" | "role" | "team" | "turn" => None,
            _ => Some(Arc::new(Formula::expression("by", node)?)),
        };
        formulas.insert(key.to_owned(), formula);
    }
    let [of, among, weight] =
        ["of", "among", "weight"].map(|key| compile(&section, key, Formula::expression));
    let (of, among, weight) = (of?, among?, weight?);

    // A role on no side is a team of its own.
    let team = |role: &str| {
        let mut sides = league.iter().flat_map(|league| &league.sides);
        let side = sides.find(|side| side.roles.iter().any(|name| name == role));
        side.map_or(role, |side| &side.name).to_owned()
    };
    let own_team = team(role);
    for (index, turn) in rules.turns.iter_mut().enumerate() {
        let Some(player) = turn.role.clone() else {
            continue;
        };
        let (team, own) = (team(&player), player == role);
        let excluded = (formulas.contains_key("role") && !own)
            || (formulas.contains_key("team") && team != own_team);
        if turn.reward.is_none() || excluded {
            continue;
        }
        let bind = |formula: &Arc<Formula>| {
            rules
                .names
                .bind(formula, Moment::Credit(index, &player, &team))
        };
        let by = formulas.iter().map(|(key, formula)| {
            Ok(match (key.as_str(), formula) {
                (_, Some(formula)) => By::Value(bind(formula)?),
                ("fork", _) => By::Fork,
                ("episode", _) => By::Episode,
                ("task", _) => By::Task,
                ("state", _) => By::State,
                ("role", _) => By::Fixed(player.clone()),
                ("team", _) => By::Fixed(team.clone()),
                _ => By::Turn,
            })
        });
        let membership = Membership {
            term,
            by: by.collect::<Result<_, Error>>()?,
            of: of.as_ref().map(bind).transpose()?,
            among: among.as_ref().map(bind).transpose()?,
            weight: weight.as_ref().filter(|_| own).map(bind).transpose()?,
        };
        turn.memberships.push(membership);
    }
    Ok(Term {
        role: role.to_owned(),
        baseline,
        scaled,
        discount,
    })
}
