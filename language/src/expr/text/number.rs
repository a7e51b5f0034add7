//! Numbers as people and models write them: `1,200`, `-$5`, `3/4`, `\frac{1}{2}`, `2\sqrt{3}`.

use std::sync::LazyLock;

use minijinja::Value;
use regex::Regex;

use super::words::fold;

/// How deeply the braces of one number can nest. This bounds the parser's recursion.
const MAX_BRACE_DEPTH: usize = 16;

macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid"));
        &*REGEX
    }};
}

/// The number that the whole of `text` spells, such as `007`, `1,5`, `1,200` or `3/4`.
pub(crate) fn parse(text: &str) -> Option<Value> {
    let plain =
        regex!(r"(?-u)^[-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?$");
    let text = text.trim();
    if plain.is_match(text) && !text.trim_start_matches(['-', '+']).starts_with("0,") {
        return parse_digits(&text.replace(',', ""));
    }
    // A comma that does not mark thousands marks decimals.
    if let Some(found) = plain.find(&text.replacen(',', ".", 1)) {
        return parse_digits(found.as_str());
    }
    if text.len() > 200 || !text.contains(['/', '\\', '^', '{']) {
        return None;
    }
    let text = normalize(text);
    let mut parser = Parser::new(&text);
    let value = parser.signed();
    from_float(value.filter(|_| parser.rest.is_empty())?)
}

/// The number in the last `\boxed{...}`, or else the last one in the text.
pub(crate) fn find_last(text: &str) -> Option<Value> {
    if let Some(whole) = parse(text) {
        return Some(whole);
    }
    let text = normalize(text);
    match text.rsplit_once(r"\boxed{") {
        Some((_, after)) => parse_boxed(&after[..closing_brace(after)]),
        None => last_in_prose(
            &regex!("on a scale (?:of|from) [0-9]+ ?(?:to|-) ?[0-9]+").replace_all(&text, ""),
        ),
    }
}

/// The value of a boxed answer, without any `x =` before it or unit after it. The rest must be one
/// number as a whole, so `3 + 2i` has no value.
fn parse_boxed(answer: &str) -> Option<Value> {
    let answer = answer.rsplit('=').next()?;
    let answer = regex!(r"\\(?:text|math|mbox)[a-z]*\{([^{}]*)\}").replace_all(answer, " $1");
    let unit = regex!(r"(?:\^\{?\\circ\}?|°|\\?%|\\? [a-z][a-z ./]*(?:\^\{?-?[0-9]\}?)?)[ .]*$");
    let answer = unit.replace(&answer, "");
    let answer = regex!(r"\\? ([0-9]{3})\b").replace_all(&answer, "$1");
    let mut parser = Parser::new(answer.trim());
    let value = parser.sum().filter(|_| parser.rest.is_empty());
    parse(&answer).or_else(|| from_float(value?))
}

/// Removes LaTeX's spacing and currency signs, and gives each mathematical symbol one spelling.
fn normalize(text: &str) -> String {
    let text = regex!("⁻?[⁰¹²³⁴-⁹]+").replace_all(text, "^{$0}");
    let text = regex!("[₀-₉]+").replace_all(&text, "_{$0}");
    let text = regex!("[¼-¾⅐-⅞]").replace_all(&text, " $0");
    let text = fold(&text).replace(['⁄', '∕'], "/").replace('−', "-");
    // Matches cannot overlap, so `1{,}234{,}567` takes two rounds.
    let thousands = regex!(r"(\d)(?:\{,\}|,\\! ?|\\,)(\d{3})");
    let text = thousands.replace_all(&text, "$1,$2");
    let text = thousands.replace_all(&text, "$1,$2");
    let text = regex!(r"\\?[$€£¥₹]|\\[!,;]|\\(?:left|right|displaystyle)\b").replace_all(&text, "");
    regex!(r"\\[dtc]frac")
        .replace_all(&text, r"\frac")
        .replace('√', r"\sqrt")
        .replace('π', r"\pi")
}

/// The offset of the brace that closes a group, given the text after its opening brace.
fn closing_brace(text: &str) -> usize {
    let mut depth = 1;
    let closes = |c| {
        depth += i64::from(c == '{') - i64::from(c == '}');
        depth == 0
    };
    text.find(closes).unwrap_or(text.len())
}

fn last_in_prose(text: &str) -> Option<Value> {
    // The exponent of a unit and the index of a variable are matched only to be skipped.
    let start = regex!(r"[a-z})](?:\^|_)(?:\{[^{}]*\}|-?[0-9]+)|\.?[0-9]|\\(?:frac|sqrt|pi)");
    let mut last = None;
    let mut at = 0;
    while let Some(found) = start.find_at(text, at) {
        at = found.end();
        if !found
            .as_str()
            .starts_with(|c: char| c.is_ascii_digit() || ".\\".contains(c))
        {
            continue;
        }
        // A dot or a minus that follows a word is punctuation or a subtraction:
        // "done.5", "so...5", "8-5".
        let follows_word = |before: &str, mark: char| {
            before.ends_with(|c: char| c.is_ascii_alphanumeric() || ")}".contains(c) || c == mark)
        };
        let is_full_stop =
            found.as_str().starts_with('.') && follows_word(&text[..found.start()], '.');
        let (before, rest) = text.split_at(found.start() + usize::from(is_full_stop));
        let negative = before
            .strip_suffix('-')
            .is_some_and(|before| !follows_word(before, '-'));
        let (value, length) = number_at(before, rest, negative);
        last = value;
        at = at.max(before.len() + length);
    }
    last
}

/// The number that `text` starts with, and its length. Something that cannot be computed, such as
/// `\frac{x}{2}` or a date, has a length but no value, so that no part of it is taken for the answer.
fn number_at(before: &str, text: &str, negative: bool) -> (Option<Value>, usize) {
    let sign = if negative { "-" } else { "" };
    let parse_signed = |digits: &str| parse_digits(&format!("{sign}{}", digits.replace(',', "")));
    if let Some(date) = regex!(r"(?-u)^\d+/\d+/\d+").find(text) {
        return (None, date.end());
    }
    let digits = leading_digits(text);
    let rest = &text[digits.len()..];
    // A grade such as "Score: 4/5" or "4 out of 5" means 4, and is not a fraction.
    if let Some(scale) =
        regex!(r"(?-u)^\** ?(?:stars |points )?\(?(out of|of|/) ?\d+").captures(rest)
    {
        let label = &before[before.floor_char_boundary(before.len().saturating_sub(40))..];
        let grade = regex!(
            r"(?-u)\b(?:(?:score|rating|grade|mark|verdict)(?: of| is)?|(?:rate|give|score) (?:it|this|the)(?: [a-z]+){0,2})[\s*:=\x22\[]*$"
        );
        if &scale[1] == "out of" || grade.is_match(label) {
            return (parse_signed(digits), digits.len() + scale[0].len());
        }
    }
    let mut parser = Parser::new(text);
    let value = parser.quotient();
    let length = text.len() - parser.rest.len();
    if length == digits.len() {
        return (parse_signed(digits), length);
    }
    let signed = value.map(|value| if negative { -value } else { value });
    (signed.and_then(from_float), length)
}

/// The digits that `text` starts with, if any.
fn leading_digits(text: &str) -> &str {
    let digits = regex!(r"(?-u)^(?:(?:\d{1,3}(?:,\d{3})+\b|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?");
    digits.find(text).map_or("", |found| found.as_str())
}

/// An integer if the digits are one, and otherwise a finite float.
fn parse_digits(digits: &str) -> Option<Value> {
    match (digits.parse::<i128>(), digits.parse::<f64>()) {
        (Ok(whole), _) => Some(i64::try_from(whole).map_or(whole.into(), Value::from)),
        (_, Ok(number)) if number.is_finite() => Some(number.into()),
        _ => None,
    }
}

/// Goes through the number's text, so that a whole result is an integer.
fn from_float(number: f64) -> Option<Value> {
    parse_digits(&number.to_string())
}

/// A recursive-descent parser that reads one number from the start of a text. A method returns `None`
/// if there is nothing of its kind to read, and NaN if what it read cannot be computed.
struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn new(rest: &'a str) -> Self {
        Parser { rest, depth: 0 }
    }

    fn eat(&mut self, word: &str) -> bool {
        let rest = self.rest.trim_start_matches(' ').strip_prefix(word);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    /// Reads one of the operators and then its operand. If either is absent, it reads nothing.
    fn after_operator(
        &mut self,
        operators: &[&str],
        operand: fn(&mut Self) -> Option<f64>,
    ) -> Option<f64> {
        let start = self.rest;
        let found = operators.iter().any(|operator| self.eat(operator));
        let value = found.then(|| operand(self)).flatten();
        if value.is_none() {
            self.rest = start;
        }
        value
    }

    fn sum(&mut self) -> Option<f64> {
        let mut value = self.signed()?;
        loop {
            if let Some(term) = self.after_operator(&["+"], Self::quotient) {
                value += term;
            } else if let Some(term) = self.after_operator(&["-"], Self::quotient) {
                value -= term;
            } else {
                return Some(value);
            }
        }
    }

    fn signed(&mut self) -> Option<f64> {
        let sign = if self.eat("-") { -1.0 } else { 1.0 };
        Some(sign * self.quotient()?)
    }

    /// A fraction such as `3/4`, a mixed number such as `2 1/2`, or a plain product.
    fn quotient(&mut self) -> Option<f64> {
        let whole = leading_digits(self.rest);
        let value = self.product()?;
        let mixed = regex!(r"(?-u)^(?: +\d/\d{1,2}\b| ?\\frac(?:\{\d+\}|\d)(?:\{\d+\}|\d))");
        if whole.parse() == Ok(value) && value.fract() == 0.0 && mixed.is_match(self.rest) {
            let numerator = self.product()?;
            return Some(
                value + numerator / self.after_operator(&["/"], Self::product).unwrap_or(1.0),
            );
        }
        Some(value / self.after_operator(&["/"], Self::product).unwrap_or(1.0))
    }

    /// Only products that spell one number are read, such as `2\sqrt{3}` and `3 \times 10^8`.
    fn product(&mut self) -> Option<f64> {
        let mut value = self.power()?;
        loop {
            let next = self.rest.trim_start_matches(' ');
            let factor = if next.starts_with(r"\sqrt") || next.starts_with(r"\pi") {
                self.power()
            } else if regex!(r"^(?:\\times|\\cdot|[x×*]) ?10\^").is_match(next) {
                self.after_operator(&[r"\times", r"\cdot", "x", "×", "*"], Self::power)
            } else {
                None
            };
            match factor {
                Some(factor) => value *= factor,
                None => return Some(value),
            }
        }
    }

    fn power(&mut self) -> Option<f64> {
        let base = self.atom()?;
        let degrees = regex!(r"^\^\{?\\circ").is_match(self.rest);
        let exponent = (!degrees).then(|| self.after_operator(&["^"], Self::exponent));
        Some(
            exponent
                .flatten()
                .map_or(base, |exponent| base.powf(exponent)),
        )
    }

    fn exponent(&mut self) -> Option<f64> {
        let sign = if self.eat("-") { -1.0 } else { 1.0 };
        Some(sign * self.group().or_else(|| self.digits())?)
    }

    fn atom(&mut self) -> Option<f64> {
        if self.eat(r"\frac") {
            return Some(self.frac_argument() / self.frac_argument());
        }
        if self.eat(r"\sqrt") {
            let degree = self.after_operator(&["["], Self::digits);
            self.eat("]");
            let radicand = self.group().or_else(|| self.digits()).unwrap_or(f64::NAN);
            return Some(match degree {
                None => radicand.sqrt(),
                Some(3.0) => radicand.cbrt(),
                Some(degree) => radicand.powf(degree.recip()),
            });
        }
        if self.eat(r"\pi") {
            return Some(std::f64::consts::PI);
        }
        self.digits()
    }

    fn digits(&mut self) -> Option<f64> {
        let rest = self.rest.trim_start_matches(' ');
        let digits = leading_digits(rest);
        let value = digits.replace(',', "").parse().ok()?;
        self.rest = &rest[digits.len()..];
        Some(value)
    }

    /// An argument of `\frac`, which is a group or one character.
    fn frac_argument(&mut self) -> f64 {
        self.group().unwrap_or_else(|| {
            let mut rest = self.rest.trim_start_matches(' ').chars();
            let digit = rest.next().and_then(|c| c.to_digit(10));
            self.rest = rest.as_str();
            digit.map_or(f64::NAN, f64::from)
        })
    }

    /// A sum in braces.
    fn group(&mut self) -> Option<f64> {
        if !self.eat("{") {
            return None;
        }
        let (inside, rest) = self.rest.split_at(closing_brace(self.rest));
        self.rest = rest.strip_prefix('}').unwrap_or(rest);
        let mut inner = Parser {
            rest: inside.trim(),
            depth: self.depth + 1,
        };
        let value = (self.depth < MAX_BRACE_DEPTH)
            .then(|| inner.sum())
            .flatten();
        Some(value.filter(|_| inner.rest.is_empty()).unwrap_or(f64::NAN))
    }
}
