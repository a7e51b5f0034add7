//! What the scenario language adds to Jinja's values: missing values, stricter conversions, limits
//! on size, values from JSON, and the `batch` object.

mod batch;
mod convert;
mod error;
mod indexed_list;
mod json;
mod limits;
mod missing;

pub(crate) use batch::Batch;
pub(crate) use convert::{LIST_ADVICE, items, score, to_bool};
pub(super) use convert::{as_number, equal, is_list};
pub(crate) use error::{Failure, describe};
pub(super) use error::{cannot_print_none, invalid, wrong_argument};
pub(crate) use indexed_list::IndexedList;
pub(super) use json::clear_absent_key;
pub(crate) use json::from_json;
pub(super) use limits::{FUEL, charge_for_printing, check_result, fuel_cost, text_fuel, walk};
pub(crate) use missing::{is_missing, missing, not_yet_known};
pub(super) use missing::{is_missing_error, present_items};
