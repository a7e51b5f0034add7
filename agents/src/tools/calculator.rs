//! Arithmetic as people and models write it.

use super::output::ToolOutput;

/// This limit also bounds the depth of the parser's recursion.
const MAX_LENGTH: usize = 500;

pub(super) fn evaluate(expression: &str) -> ToolOutput {
    if expression.len() > MAX_LENGTH {
        return Err(format!("an expression can have {MAX_LENGTH} characters"));
    }
    let expression = expression
        .replace("**", "^")
        .replace('×', "*")
        .replace('÷', "/")
        .replace('−', "-");
    let mut parser = Parser {
        rest: expression.trim().trim_end_matches('='),
    };
    let value = parser.sum()?;
    let rest = parser.rest.trim();
    if !rest.is_empty() {
        return Err(format!("unexpected `{rest}`"));
    }
    if !value.is_finite() {
        return Err("the result is not a finite number".to_owned());
    }
    Ok(format_number(value))
}

fn format_number(value: f64) -> String {
    // Rounding to 15 digits makes 0.1 + 0.2 come out as 0.3.
    let rounded: f64 = format!("{value:.14e}").parse().unwrap_or(value);
    if value.abs() >= 2f64.powi(53) {
        // The last digits of so large a number are not known.
        format!("{rounded:e}")
    } else if value.fract() == 0.0 {
        // Adding 0 turns -0 into 0.
        (value + 0.0).to_string()
    } else {
        rounded.to_string()
    }
}

/// A recursive-descent parser that evaluates as it reads.
struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    /// Consumes the next character if it is one of `symbols`.
    fn take(&mut self, symbols: &str) -> Option<char> {
        let mut chars = self.rest.trim_start().chars();
        let symbol = chars.next().filter(|&next| symbols.contains(next))?;
        self.rest = chars.as_str();
        Some(symbol)
    }

    fn take_sign(&mut self) -> Option<f64> {
        let sign = self.take("+-")?;
        Some(if sign == '+' { 1.0 } else { -1.0 })
    }

    fn sum(&mut self) -> Result<f64, String> {
        let mut value = self.product()?;
        while let Some(sign) = self.take_sign() {
            value += sign * self.product()?;
        }
        Ok(value)
    }

    fn product(&mut self) -> Result<f64, String> {
        let mut value = self.power()?;
        while let Some(operator) = self.take("*/%") {
            let operand = self.power()?;
            value = match operator {
                '*' => value * operand,
                _ if operand == 0.0 => return Err("division by zero".to_owned()),
                '/' => value / operand,
                _ => value - operand * (value / operand).floor(),
            };
        }
        Ok(value)
    }

    fn power(&mut self) -> Result<f64, String> {
        if let Some(sign) = self.take_sign() {
            return Ok(sign * self.power()?);
        }
        let base = self.atom()?;
        match self.take("^") {
            Some(_) => Ok(base.powf(self.power()?)),
            None => Ok(base),
        }
    }

    /// Reads a number, or a sum in brackets that may have a function's name before it.
    fn atom(&mut self) -> Result<f64, String> {
        let text = self.rest.trim_start();
        let (name, after_name) = split_while(text, |c| c.is_ascii_alphabetic());
        let function: fn(f64) -> f64 = match name.to_lowercase().as_str() {
            "" => |value| value,
            "sqrt" => f64::sqrt,
            "abs" => f64::abs,
            "round" => f64::round,
            "ln" => f64::ln,
            "exp" => f64::exp,
            _ => return Err(format!("unknown name `{name}`")),
        };
        self.rest = after_name;
        if self.take("(").is_some() {
            let value = self.sum()?;
            self.take(")").ok_or("a `)` is missing")?;
            return Ok(function(value));
        }
        let (digits, after_digits) = split_while(text, |c| c.is_ascii_digit() || c == '.');
        self.rest = after_digits;
        digits
            .parse()
            .map_err(|_| format!("expected a number at `{text}`"))
    }
}

/// Splits `text` before the first character that is not accepted.
fn split_while(text: &str, accept: fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !accept(c)).unwrap_or(text.len()))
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
