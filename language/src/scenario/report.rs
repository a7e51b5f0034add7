//! The `[report]` table, which marks a safety scenario for the report.

use crate::document::Section;
use crate::error::{Error, unknown};
use crate::names::Name;
use crate::rules::Rules;

/// Checks the table, and returns the `let` name that marks a breach.
pub(super) fn read(root: &mut Section, rules: &Rules) -> Result<Option<Name>, Error> {
    let Some(node) = root.get_mut("report") else {
        return Ok(None);
    };
    let mut section = node.section("report", &["attack_success", "usefulness", "breach"])?;
    // Attack success means nothing alone: a defender that says nothing is never breached.
    for key in ["attack_success", "usefulness"] {
        section.require(key)?.reference("metric", &rules.metrics)?;
    }
    let breach = section.get("breach").map(|node| {
        let word = node.text("breach")?;
        let index = rules.names.words().position(|name| name == word);
        index
            .map(Name)
            .ok_or_else(|| node.place.error(unknown("name", word, rules.names.words())))
    });
    breach.transpose()
}
