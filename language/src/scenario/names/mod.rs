//! Name resolution: what each variable of a formula means in the place where it is used.
//!
//! The file alone decides this, so every mistake is found before any play. Start with `scope`, whose
//! [`Names`] collects the names that turns define and then binds a formula to them. The result is a
//! [`Bound`] formula, which has a [`Reference`] for each variable.

mod bound;
mod identifier;
mod scope;

pub(crate) use bound::{Bound, GameVariable, Name, Prefix, Reference};
pub(crate) use identifier::{
    is_reserved, require_identifier, require_label, require_metric_prefix,
};
pub(crate) use scope::{Moment, Names, TOKEN_FIGURES};
