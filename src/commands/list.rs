//! `coevo list`: describes the shipped scenarios.

use crate::shipped;

pub fn execute() -> String {
    let mut output = String::new();
    for (name, text) in shipped::scenarios() {
        // A shipped scenario's first line is a comment that says what it is.
        let description = text
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches("# ");
        output += &format!("{name:23}{description}\n");
    }
    output + "\nRun one with `coevo run NAME`, or copy it with `coevo new FOLDER --from NAME`."
}
