//! Jinja's tokens, told apart only as far as this folder needs.

use std::ops::Range;

/// What a formula's source is read as.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SourceKind {
    Template,
    Expression,
    /// An expression whose value is used as true or false.
    Condition,
}

/// A token and its byte range in the source.
pub(super) type SpannedToken<'a> = (Token<'a>, Range<usize>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    /// A name or a keyword.
    Ident(&'a str),
    String,
    Number,
    /// An integer of more than 64 bits.
    BigInteger,
    /// The plain text between a template's tags.
    TemplateData,
    /// `{{`
    VariableStart,
    /// `}}`
    VariableEnd,
    /// `{%`
    BlockStart,
    /// `%}`
    BlockEnd,
    Open(Bracket),
    Close(Bracket),
    Plus,
    Minus,
    /// `*`, `/`, `//`, `%` or `**`, all of which bind more tightly than `~`.
    Multiplicative,
    /// `==`, `!=`, `<`, `<=`, `>` or `>=`.
    Comparison,
    Tilde,
    Dot,
    Pipe,
    Comma,
    Colon,
    Assign,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bracket {
    Round,
    Square,
    Curly,
}
