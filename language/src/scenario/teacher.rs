//! A turn's teacher, whose probabilities change the advantages of the reply's tokens.

use std::sync::Arc;

use regex::Regex;

use super::names::{Bound, Moment, Names};
use crate::config::{TurnConfig, forbid};
use crate::error::Error;
use crate::expr::{Formula, compile_regex};

pub(super) const SAME_AS_PUPIL: &str =
    "a teacher needs another `policy` or `prompt`, or it would agree with every token";

/// `F` is a formula, before or after its names are bound.
pub(crate) struct TeacherRule<F = Bound> {
    pub(crate) policy: Option<F>,
    pub(crate) prompt: Option<F>,
    pub(crate) distil: Option<F>,
    pub(crate) reweight: Option<F>,
    pub(crate) span: Option<Arc<Regex>>,
}

pub(crate) fn parse(turn: &TurnConfig) -> Result<Option<TeacherRule<Arc<Formula>>>, Error> {
    let Some(teacher) = turn.teacher.optional()? else {
        return Ok(None);
    };
    if !turn.reward.is_set() {
        forbid(&[&teacher.reweight], "the turn has no reward")?;
    }
    if turn.tools.is_set() || turn.agent.is_set() {
        forbid(
            &[&teacher.prompt],
            "each of the turn's calls has a prompt of its own",
        )?;
    }
    if !teacher.distil.is_set() && !teacher.reweight.is_set() {
        return Err(turn
            .teacher
            .error("a teacher needs `distil`, `reweight` or both"));
    }
    if !teacher.policy.is_set() && !teacher.prompt.is_set() {
        return Err(turn.teacher.error(SAME_AS_PUPIL));
    }
    let span = teacher
        .span
        .optional()?
        .map(|source| compile_regex(&source));
    let span = span
        .transpose()
        .map_err(|cause| teacher.span.error(cause))?;
    Ok(Some(TeacherRule {
        policy: teacher.policy.optional()?,
        prompt: teacher.prompt.optional()?,
        distil: teacher.distil.optional()?,
        reweight: teacher.reweight.optional()?,
        span: span.map(|regex| Arc::new(Regex::clone(&regex))),
    }))
}

impl TeacherRule<Arc<Formula>> {
    pub(crate) fn bind(&self, names: &Names, moment: Moment) -> Result<TeacherRule, Error> {
        let bind = |formula: &Option<_>| {
            formula
                .as_ref()
                .map(|formula| names.bind(formula, moment))
                .transpose()
        };
        Ok(TeacherRule {
            policy: bind(&self.policy)?,
            prompt: bind(&self.prompt)?,
            distil: bind(&self.distil)?,
            reweight: bind(&self.reweight)?,
            span: self.span.clone(),
        })
    }
}

impl TeacherRule {
    pub(crate) fn formulas(&self) -> impl Iterator<Item = &Bound> {
        [&self.policy, &self.prompt, &self.distil, &self.reweight]
            .into_iter()
            .flatten()
    }
}
