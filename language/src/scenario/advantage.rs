//! Advantage terms, which say what each turn is compared with. The engine does the arithmetic.

use std::sync::Arc;

use indexmap::IndexMap;

use super::league::LeagueSettings;
use super::names::Moment;
use super::policies::Policy;
use super::rules::{GroupBy, Membership, Rules};
use crate::config::{
    AdvantageConfig, BaselineKind, Expression, Named, Per, RoleConfig, Scale, Setting, forbid,
};
use crate::error::Error;
use crate::expr::Formula;

/// One term of a role's advantage.
#[derive(Clone, Debug, PartialEq)]
pub struct AdvantageTerm {
    /// The role whose turns get it. Turns of other roles may be in its groups.
    pub role: String,
    /// What is subtracted.
    pub baseline: Baseline,
    /// Whether it is divided by the group's deviation.
    pub scaled: bool,
    /// The share of the return of the role's next turn that is added to a turn's value.
    pub discount: f64,
    /// It takes the place of the groups and the baseline.
    pub critic: Option<Critic>,
}

/// A policy whose values a term's advantages are estimated from.
#[derive(Clone, Debug, PartialEq)]
pub struct Critic {
    /// Its name.
    pub policy: String,
    /// Whether it gives a value for each token, and not just one for the turn.
    pub per_token: bool,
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

/// A term's formulas, before they are bound to each turn that can be in its groups.
struct TermFormulas {
    /// The items of `by`. One that is not a fixed word has its expression.
    by: IndexMap<String, Option<Arc<Formula>>>,
    of: Option<Arc<Formula>>,
    among: Option<Arc<Formula>>,
    weight: Option<Arc<Formula>>,
    lambda: Option<Arc<Formula>>,
    sees: Option<Arc<Formula>>,
}

/// Compiles every role's terms, and gives each scored turn its memberships.
pub(super) fn compile(
    roles: &Setting<Named<RoleConfig>>,
    policies: &IndexMap<String, Policy>,
    rules: &mut Rules,
    league: Option<&LeagueSettings>,
) -> Result<Vec<AdvantageTerm>, Error> {
    let mut terms = Vec::new();
    for (role, table) in roles.entries()? {
        let RoleConfig {
            advantage, policy, ..
        } = table.get()?;
        let model = policy.optional()?.map(|name| &*policies[&name].model);
        let mut turns = rules.turns.iter();
        if !turns.any(|turn| turn.is_played_by(&role) && turn.reward.is_some()) {
            if advantage.is_set() {
                let cause = format!("`advantage` has no effect: no turn of `{role}` has a reward");
                return Err(advantage.key_place().error(cause));
            }
            continue;
        }
        // The default term is not recorded, because an override may yet take the rewards away.
        for table in advantage.one_or_more()? {
            let config = table.get()?;
            let (term, formulas) = match config.critic.is_set() {
                true => compile_critic_term(&role, model, &config, policies)?,
                false => compile_term(&role, &config)?,
            };
            add_memberships(terms.len(), &role, &formulas, rules, league)?;
            terms.push(term);
        }
    }
    Ok(terms)
}

/// `model` is that of the role's policy.
fn compile_critic_term(
    role: &str,
    model: Option<&str>,
    config: &AdvantageConfig,
    policies: &IndexMap<String, Policy>,
) -> Result<(AdvantageTerm, TermFormulas), Error> {
    forbid(
        &[&config.by, &config.baseline, &config.among, &config.decay],
        "a critic takes the place of groups and baselines",
    )?;
    let policy = config.critic.reference("policy", policies)?;
    if !policies[&policy].is_critic || model != Some(&policies[&policy].model) {
        let cause =
            format!("`{policy}` must have head = \"value\", and be on the model of `{role}`");
        return Err(config.critic.error(cause));
    }
    let per_token = config.per.get()? == Per::Token;
    if per_token {
        forbid(
            &[&config.sees],
            "a critic of each token reads the role's own tokens",
        )?;
    }
    let term = AdvantageTerm {
        role: role.to_owned(),
        // An audit's attacker gets rewards that the critic knows nothing of, and so is left with this.
        baseline: Baseline::Mean,
        scaled: config.scale.or("none").get()? == Scale::Std,
        discount: config.discount.get()?,
        critic: Some(Critic { policy, per_token }),
    };
    let formulas = TermFormulas {
        by: IndexMap::from([("role".to_owned(), None)]),
        of: config.of.optional()?,
        among: None,
        weight: config.weight.optional()?,
        lambda: Some(config.lambda.get()?),
        sees: config.sees.optional()?,
    };
    Ok((term, formulas))
}

fn compile_term(
    role: &str,
    config: &AdvantageConfig,
) -> Result<(AdvantageTerm, TermFormulas), Error> {
    forbid(
        &[&config.per, &config.lambda, &config.sees],
        "the term has no `critic`",
    )?;
    let baseline = match config.baseline.get()? {
        BaselineKind::Mean => Baseline::Mean,
        BaselineKind::LeaveOneOut => Baseline::LeaveOneOut,
        BaselineKind::Moving => Baseline::Moving(config.decay.get()?),
        BaselineKind::None => Baseline::None,
    };
    let moving = matches!(baseline, Baseline::Moving(_));
    if !moving {
        forbid(&[&config.decay], "only a moving baseline decays")?;
    }
    let term = AdvantageTerm {
        role: role.to_owned(),
        baseline,
        scaled: config.scale.get()? == Scale::Std,
        discount: config.discount.get()?,
        critic: None,
    };
    let mut by = IndexMap::new();
    for item in config.by.items_or_none()? {
        let word = item.get()?;
        if moving && matches!(&*word, "fork" | "episode") {
            let cause =
                format!("a moving baseline outlives the step, and a group by `{word}` does not");
            return Err(item.error(cause).with_help("write by = [\"role\"]"));
        }
        let formula = match &*word {
            "fork" | "episode" | "task" | "state" | "role" | "team" | "turn" => None,
            _ => Some(item.cast::<Expression>().get()?),
        };
        by.insert(word, formula);
    }
    let formulas = TermFormulas {
        by,
        of: config.of.optional()?,
        among: config.among.optional()?,
        weight: config.weight.optional()?,
        lambda: None,
        sees: None,
    };
    Ok((term, formulas))
}

/// Binds a term of `role` to each scored turn that can be in one of its groups.
fn add_memberships(
    term: usize,
    role: &str,
    formulas: &TermFormulas,
    rules: &mut Rules,
    league: Option<&LeagueSettings>,
) -> Result<(), Error> {
    for (index, turn) in rules.turns.iter_mut().enumerate() {
        let Some(player) = turn.role.as_deref() else {
            continue;
        };
        let team = team_of(player, league);
        let excluded = (formulas.by.contains_key("role") && player != role)
            || (formulas.by.contains_key("team") && team != team_of(role, league));
        if turn.reward.is_none() || excluded {
            continue;
        }
        let moment = Moment::Advantage(index, player, team);
        let bind = |formula| rules.names.bind(formula, moment);
        let by = formulas.by.iter().map(|(word, formula)| {
            Ok(match (word.as_str(), formula) {
                (_, Some(formula)) => GroupBy::Value(bind(formula)?),
                ("fork", _) => GroupBy::Fork,
                ("episode", _) => GroupBy::Episode,
                ("task", _) => GroupBy::Task,
                ("state", _) => GroupBy::State,
                ("role", _) => GroupBy::Fixed(player.to_owned()),
                ("team", _) => GroupBy::Fixed(team.to_owned()),
                _ => GroupBy::Turn,
            })
        });
        let weight = formulas.weight.as_ref().filter(|_| player == role);
        let membership = Membership {
            term,
            by: by.collect::<Result<_, Error>>()?,
            of: formulas.of.as_ref().map(bind).transpose()?,
            among: formulas.among.as_ref().map(bind).transpose()?,
            weight: weight.map(bind).transpose()?,
            lambda: formulas.lambda.as_ref().map(bind).transpose()?,
            sees: (formulas.sees.as_ref())
                .map(|formula| rules.names.bind(formula, Moment::Before(index)))
                .transpose()?,
        };
        turn.memberships.push(membership);
    }
    Ok(())
}

/// The name of the role's team in the league. A role on no side is a team of its own.
fn team_of<'a>(role: &'a str, league: Option<&'a LeagueSettings>) -> &'a str {
    let team = league.and_then(|league| {
        let mut sides = league.sides.iter();
        let side = sides.find(|side| side.roles.iter().any(|name| name == role))?;
        Some(league.teams[side.team].as_str())
    });
    team.unwrap_or(role)
}
