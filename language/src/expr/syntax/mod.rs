//! Reads a formula's source before it is compiled.
//!
//! [`analyze`] finds what the formula uses, so that a wrong name is reported before any play, and
//! how its source must be rewritten for minijinja. Only `parser` touches minijinja's unstable
//! tokenizer and syntax tree.

mod analysis;
mod batch;
mod depth;
mod parser;
mod rewrite;
mod token;

use std::ops::Range;

use minijinja::Error;

pub(crate) use analysis::Field;
pub(super) use analysis::{Analysis, Usage};
pub(super) use token::SourceKind;

pub(super) fn analyze(source: &str, kind: SourceKind) -> Result<Analysis, Error> {
    depth::check(parser::tokenize(source, kind))?;
    let mut analysis = parser::analyze(source, kind)?;
    let tokens: Vec<_> = parser::tokenize(source, kind).flatten().collect();
    analysis
        .edits
        .extend(rewrite::operator_edits(source, &tokens));
    Ok(analysis)
}

/// The spans of the largest subexpressions of a valid expression that read only `batch`.
pub(super) fn batch_subexpressions(source: &str) -> Vec<Range<usize>> {
    batch::subexpressions(parser::tokenize(source, SourceKind::Expression).flatten())
}
