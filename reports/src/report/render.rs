//! Fills in the templates, and puts the style and the scripts into the page.

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value};
use serde::Serialize;
use sha2::{Digest, Sha256};

/// The `.html` ending of a name is what turns auto-escaping on.
const TEMPLATES: [(&str, &str); 6] = [
    ("audit.html", include_str!("templates/audit.html")),
    ("page.html", include_str!("templates/page.html")),
    ("macros.html", include_str!("templates/macros.html")),
    ("league.html", include_str!("templates/league.html")),
    ("episodes.html", include_str!("templates/episodes.html")),
    ("style.css", include_str!("templates/style.css")),
];

/// They make one script, in which each uses only those before it.
const SCRIPT: &str = concat!(
    include_str!("scripts/dom.js"),
    include_str!("scripts/transcript.js"),
    include_str!("scripts/comparison.js"),
    include_str!("scripts/episodes.js"),
    include_str!("scripts/downloads.js"),
    include_str!("scripts/charts.js"),
    include_str!("scripts/live.js"),
);

pub fn render(page: &impl Serialize) -> Result<String, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    for (name, source) in TEMPLATES {
        environment.add_template(name, source)?;
    }
    environment.add_filter("embed", |json: &str| {
        Value::from_safe_string(embed_json(json))
    });
    // The page's policy lets the browser run the script with this hash, and no other.
    let hash = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
    environment.add_global("script_hash", Value::from_safe_string(hash));
    environment.add_global("script", Value::from_safe_string(SCRIPT.to_owned()));
    environment.get_template("page.html")?.render(Serde(page))
}

/// Makes JSON safe inside a `<script>` element, which `</script` would end and `<!--` derail.
pub fn embed_json(json: &str) -> String {
    json.replace('<', "\\u003c")
}
