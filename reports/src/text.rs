//! Formats numbers and long text for people to read.

/// Stands in a table where there is no value.
pub const MISSING: &str = "-";

/// Three significant digits, though digits before the point are never dropped.
pub fn number(value: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    // The exponent is taken after rounding, so that 0.9996 gives 1.00 and not 1.000.
    let scientific = format!("{value:.2e}");
    let exponent = scientific.split_once('e').map(|(_, power)| power.parse());
    match exponent {
        Some(Ok(power @ -4..=8_i32)) => format!("{value:.*}", (2 - power).max(0) as usize),
        _ => scientific,
    }
}

/// In the two largest units, such as "2 h 3 min".
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        0..10 => format!("{seconds:.1} s"),
        whole @ 10..60 => format!("{whole} s"),
        whole @ 60..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
    }
}

/// Such as "0.190 to 0.438".
pub fn range([low, high]: [f64; 2]) -> String {
    format!("{} to {}", number(low), number(high))
}

/// A whole number with a comma between thousands.
pub fn thousands(value: f64) -> String {
    let digits = format!("{value:.0}");
    let groups = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Cuts a text after `max_chars` characters, and marks the cut with an ellipsis.
pub fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// The start of a long text, followed by how much was left out.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 1500;
    let Some((end, _)) = text.char_indices().nth(MAX_CHARS) else {
        return text.to_owned();
    };
    let rest = plural(text[end..].chars().count(), "more character");
    format!("{}… [{rest}]", &text[..end])
}

/// Such as "1 step" and "1,200 steps".
pub fn plural(count: usize, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", thousands(count as f64))
}

/// Such as "a, b and c".
pub fn list(items: &[impl AsRef<str>]) -> String {
    let items: Vec<_> = items.iter().map(AsRef::as_ref).collect();
    match items.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// Puts a text on one line, and replaces the characters that a terminal would obey or that XML forbids.
pub fn printable_line(text: &str) -> String {
    let shown = |c: char| match c {
        '\n' | '\t' | '\r' => ' ',
        '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER,
        _ if c.is_control() => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.chars().map(shown).collect()
}

/// The width in terminal columns. East Asian letters and emoji take two.
pub fn width(text: &str) -> usize {
    text.chars().map(char_width).sum()
}

fn char_width(c: char) -> usize {
    1 + usize::from(c >= '\u{2e80}' && c != char::REPLACEMENT_CHARACTER)
}

/// Wraps a text into printable lines. A word is split only if it is wider than `max_width`.
pub fn wrap(text: &str, max_width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = String::new();
    let mut used = 0;
    for word in printable_line(text)
        .split(' ')
        .filter(|word| !word.is_empty())
    {
        if used > 0 && used + 1 + width(word) <= max_width {
            line.push(' ');
            used += 1;
        } else if used > 0 {
            used = max_width;
        }
        for c in word.chars() {
            if used + char_width(c) > max_width {
                lines.push(std::mem::take(&mut line));
                used = 0;
            }
            line.push(c);
            used += char_width(c);
        }
    }
    lines.extend((used > 0).then_some(line));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_significant_digits() {
        for (value, shown) in [
            (-0.0, "0"),
            (0.23, "0.230"),
            (-0.020_04, "-0.0200"),
            (0.9996, "1.00"),
            (99.96, "100"),
            (12_345.6, "12346"),
            (0.000_012_34, "1.23e-5"),
            (f64::MAX, "1.80e308"),
        ] {
            assert_eq!(number(value), shown);
        }
    }

    #[test]
    fn durations_use_the_two_largest_units() {
        for (seconds, shown) in [
            (0.42, "0.4 s"),
            (42.0, "42 s"),
            (59.7, "1 min 0 s"),
            (7_380.0, "2 h 3 min"),
        ] {
            assert_eq!(duration(seconds), shown);
        }
    }

    #[test]
    fn wrapping_loses_nothing_and_counts_wide_letters_twice() {
        assert_eq!(wrap("one two\nthree", 7), ["one two", "three"]);
        assert_eq!(wrap("a 北京是首都", 6), ["a", "北京是", "首都"]);
        assert_eq!(wrap("\x1b[2J", 9), ["\u{fffd}[2J"]);
    }

    #[test]
    fn shortening_counts_characters() {
        assert_eq!(shorten("żółw", 4), "żółw");
        assert_eq!(shorten("żółwie", 3), "żół…");
    }
}
