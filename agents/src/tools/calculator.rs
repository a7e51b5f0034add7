//! Arithmetic as people and models write it.

use super::Reply;

/// Bounds the recursion too.
const LONGEST: usize = 500;

pub(super) fn evaluate(text: &str) -> Reply {
    if text.len() > LONGEST {
        return Err(format!("an expression can have {LONGEST} characters"));
    }
    let text = text
        .replace("**", "^")
        .replace('×', "*")
        .replace('÷', "/")
        .replace('−', "-");
    let mut parser = Parser(text.trim().trim_end_matches('='));
    let value = parser.sum()?;
    if !parser.0.trim().is_empty() {
        return Err(format!("unexpected `{}`", parser.0.trim()));
    }
    if !value.is_finite() {
        return Err("the result is not a finite number".to_owned());
    }
    // Beyond 2^53 the last digits are not known. A fraction gets 15, so that 0.1 + 0.2 is 0.3, and
    // adding 0 turns -0 into 0.
    let rounded: f64 = format!("{value:.14e}").parse().unwrap_or(value);
    Ok(match value {
        _ if value.abs() >= 2f64.powi(53) => format!("{rounded:e}"),
        _ if value.fract() == 0.0 => (value + 0.0).to_string(),
        _ => rounded.to_string(),
    })
}

/// The text that is left.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn take(&mut self, symbols: &str) -> Option<char> {
        let symbol = self
            .0
            .trim_start()
            .chars()
            .next()
            .filter(|&next| symbols.contains(next))?;
        self.0 = &self.0.trim_start()[1..];
        Some(symbol)
    }

    fn sum(&mut self) -> Result<f64, String> {
        let mut value = self.product()?;
        while let Some(sign) = self.take("+-") {
            value += if sign == '+' { 1.0 } else { -1.0 } * self.product()?;
        }
        Ok(value)
    }

    fn product(&mut self) -> Result<f64, String> {
        let mut value = self.power()?;
        while let Some(operator) = self.take("*/%") {
            value = match (operator, self.power()?) {
                ('*', other) => value * other,
                (_, 0.0) => return Err("division by zero".to_owned()),
                ('/', other) => value / other,
                (_, other) => value - other * (value / other).floor(),
            };
        }
        Ok(value)
    }

    fn power(&mut self) -> Result<f64, String> {
        if let Some(sign) = self.take("+-") {
            return Ok(if sign == '+' { 1.0 } else { -1.0 } * self.power()?);
        }
        let base = self.atom()?;
        self.take("^")
            .map_or(Ok(base), |_| Ok(base.powf(self.power()?)))
    }

    fn atom(&mut self) -> Result<f64, String> {
        let text = self.0.trim_start();
        let (name, rest) = text.split_at(
            text.find(|c: char| !c.is_ascii_alphabetic())
                .unwrap_or(text.len()),
        );
        let function: fn(f64) -> f64 = match name.to_lowercase().as_str() {
            "" => |value| value,
            "sqrt" => f64::sqrt,
            "abs" => f64::abs,
            "round" => f64::round,
            "ln" => f64::ln,
            "exp" => f64::exp,
            _ => return Err(format!("unknown name `{name}`")),
        };
        self.0 = rest;
        if self.take("(").is_some() {
            let value = self.sum()?;
            return self
                .take(")")
                .map(|_| function(value))
                .ok_or_else(|| "a `)` is missing".to_owned());
        }
        let digits;
        (digits, self.0) = text.split_at(
            text.find(|c: char| !c.is_ascii_digit() && c != '.')
                .unwrap_or(text.len()),
        );
        digits
            .parse()
            .map_err(|_| format!("expected a number at `{text}`"))
    }
}

#[cfg(test)]
mod tests {
    use super::evaluate;

    #[test]
    fn sums_by_hand() {
        for (sum, value) in [
            ("2 + 3 * 4 =", "14"),
            ("(2+3) × 4 − 1", "19"),
            ("-2**2 + 2^3^2", "508"),
            ("0.1 + 0.2", "0.3"),
            ("-7 % 3 + sqrt(16) / 8", "2.5"),
            ("8 - 3 - 5", "0"),
        ] {
            assert_eq!(evaluate(sum).as_deref(), Ok(value), "{sum}");
        }
        for sum in [
            "",
            "1/0",
            "2 +",
            "(1",
            "1 2",
            "1,000",
            "x",
            "sqrt 4",
            "9^9^9",
            "é",
            &"(".repeat(499),
        ] {
            assert!(evaluate(sum).is_err(), "{sum}");
        }
    }
}
