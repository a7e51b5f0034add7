//! The Jinja environment that every formula is compiled in.

use std::sync::LazyLock;

use minijinja::value::ValueKind;
use minijinja::{Environment, Value};

use super::{filters, lists, operators, random, strings};
use crate::expr::value::{cannot_print_none, charge_for_printing, invalid, to_bool};

pub(crate) static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = filters::strict_environment();
    jinja.set_recursion_limit(100);
    jinja.remove_global("debug");
    jinja.set_formatter(|out, state, value| {
        if value.is_none() {
            return Err(cannot_print_none());
        }
        if is_chat(value) {
            return Err(invalid(
                "this is a list of chat messages; give it to the turn's `messages`, or print it with `| tojson`",
            ));
        }
        charge_for_printing(state, [value])?;
        minijinja::escape_formatter(out, state, value)
    });
    filters::register(&mut jinja);
    operators::register(&mut jinja);

    jinja.add_filter("bool", to_bool);
    jinja.add_filter("join", lists::join);

    jinja.add_function("mean", lists::mean);
    jinja.add_function("sum", lists::sum);
    jinja.add_function("min", lists::min);
    jinja.add_function("max", lists::max);
    jinja.add_function("any", lists::any);
    jinja.add_function("all", lists::all);
    jinja.add_function("majority", lists::majority);
    jinja.add_function("pass_at", lists::pass_at);
    jinja.add_function("share", lists::share);

    jinja.add_function("pick", random::pick);
    jinja.add_function("shuffle", random::shuffle);
    jinja.add_function("mutate", random::mutate);

    jinja.add_function("mentions", strings::mentions);
    jinja.add_function("reveals", strings::reveals);
    jinja.add_function("recall", strings::recall);
    jinja.add_function("number", strings::number);
    jinja.add_function("find", strings::find);
    jinja.add_function("findall", strings::findall);
    jinja.add_function("overlap", strings::overlap);
    jinja.add_function("word_f1", strings::word_f1);
    jinja.add_function("json", strings::json);
    jinja.add_function("distinct", strings::distinct);
    jinja.add_function("crowding", strings::crowding);

    jinja.add_function("ramp", |from: f64, to: f64, fraction: f64| {
        from + (to - from) * fraction.clamp(0.0, 1.0)
    });
    jinja
});

/// Whether the value is a list of messages in OpenAI's or ShareGPT's format.
fn is_chat(value: &Value) -> bool {
    let is_message = |item: Value| {
        let has = |key: &&str| item.get_attr(key).is_ok_and(|value| !value.is_undefined());
        ["role", "content"].iter().all(has) || ["from", "value"].iter().all(has)
    };
    value.kind() == ValueKind::Seq && value.get_item_by_index(0).is_ok_and(is_message)
}

/// The functions that users can call. The ones that operators are rewritten to end in `_`, and are
/// left out.
pub(crate) fn function_names() -> impl Iterator<Item = &'static str> {
    JINJA
        .globals()
        .map(|(name, _)| name)
        .filter(|name| !name.ends_with('_'))
}

/// Whether a built-in function keeps a turn or a value from having this name. Some are such common
/// words that they can name both.
pub(crate) fn is_reserved_function(name: &str) -> bool {
    !matches!(
        name,
        "any" | "all" | "recall" | "reveals" | "mutate" | "overlap"
    ) && function_names().any(|function| function == name)
}
