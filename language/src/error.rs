//! Bad input, and the place where it was written.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use miette::{Diagnostic, LabeledSpan, NamedSource, SourceCode};

/// A longer line would bury the message, so the error gives its number and does not show it.
const MAX_SNIPPET_BYTES: usize = 1000;

/// A file's name, as the user knows it, and its text.
pub(crate) type File = Arc<NamedSource<String>>;

/// Where something was written.
#[derive(Clone)]
pub(crate) enum Place {
    /// A byte range of a file.
    Span(File, Range<usize>),
    /// The `--set` option with this key.
    Set(Arc<str>),
    /// A file as a whole.
    Whole(Arc<str>),
}

impl Place {
    pub(crate) fn error(&self, cause: impl Into<String>) -> Error {
        Error(Box::new(Details {
            place: self.clone(),
            cause: cause.into(),
            help: None,
        }))
    }

    /// The place of `part` of the string `value` that is written here. Escapes shift the offsets,
    /// so for a string that has any, this is the place of the whole string.
    pub(crate) fn within(&self, value: &str, part: Range<usize>) -> Place {
        if let Place::Span(file, span) = self
            && let Some(written) = file.inner().get(span.clone())
            && let Some(offset) = written.find(value)
            && value.get(part.clone()).is_some()
        {
            let start = span.start + offset;
            return Place::Span(file.clone(), start + part.start..start + part.end);
        }
        self.clone()
    }

    fn snippet(&self) -> Option<(&File, Range<usize>)> {
        let Place::Span(file, span) = self else {
            return None;
        };
        let (before, after) = file.inner().split_at_checked(span.start)?;
        let head = before.rsplit('\n').next()?;
        let tail = after.split('\n').next()?;
        (head.len() + tail.len() <= MAX_SNIPPET_BYTES).then(|| (file, span.clone()))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Span(file, span) => {
                let line = line_at(file.inner().as_bytes(), span.start);
                write!(f, "{}:{line}", file.name())
            }
            Place::Set(key) => write!(f, "--set {key}"),
            Place::Whole(name) => f.write_str(name),
        }
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The number, from 1, of the line that holds the byte at `offset`.
pub(crate) fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&b| b == b'\n').count()
}

/// Bad input. It displays as one line, `FILE:LINE: cause` or `--set KEY: cause`; as a
/// [`Diagnostic`] it also shows the source and, where there is any, advice.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    place: Place,
    cause: String,
    help: Option<String>,
}

impl Error {
    pub(crate) fn with_help(mut self, help: impl Into<String>) -> Error {
        self.0.help = Some(help.into());
        self
    }

    /// Keeps the line's number but does not show its text, which may hold a secret.
    #[doc(hidden)]
    pub fn without_snippet(mut self) -> Error {
        self.0.place = Place::Whole(self.0.place.to_string().into());
        self
    }

    /// Adds the circumstances in which the cause arose.
    pub(crate) fn during(mut self, error_context: impl fmt::Display) -> Error {
        self.0.cause = format!("{} ({error_context})", self.0.cause);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = format!("{}: {}", self.0.place, self.0.cause);
        f.write_str(&line.replace(char::is_control, " "))
    }
}

impl std::error::Error for Error {}

impl Diagnostic for Error {
    fn help(&self) -> Option<Box<dyn fmt::Display + '_>> {
        Some(Box::new(self.0.help.as_ref()?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        let (file, _) = self.0.place.snippet()?;
        Some(&**file)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let (_, span) = self.0.place.snippet()?;
        Some(Box::new(std::iter::once(LabeledSpan::at(span, "here"))))
    }
}

/// "unknown KIND `name`", followed by a suggestion from `known`, or by all of them if none is close.
pub(crate) fn unknown<S: AsRef<str>>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = S>,
) -> String {
    let known: Vec<S> = known.into_iter().collect();
    match nearest(name, &known) {
        Some(near) => format!("unknown {kind} `{name}`; did you mean `{near}`?"),
        None if known.is_empty() => format!("unknown {kind} `{name}`; none is defined"),
        None => format!("unknown {kind} `{name}`; expected one of {}", list(&known)),
    }
}

/// The one of `known` that `name` could be a misspelling of.
pub(crate) fn nearest<'a>(name: &str, known: &'a [impl AsRef<str>]) -> Option<&'a str> {
    let name = name.to_lowercase();
    let tolerance = name.len().div_ceil(3).min(3);
    known
        .iter()
        .map(AsRef::as_ref)
        .filter(|other| other.len().abs_diff(name.len()) <= tolerance)
        .map(|other| (strsim::osa_distance(&name, &other.to_lowercase()), other))
        .filter(|&(distance, _)| distance <= tolerance)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, other)| other)
}

/// Names for a message: "`a`, `b`".
pub(crate) fn list(names: &[impl AsRef<str>]) -> String {
    const MAX_SHOWN: usize = 60;
    let quote = |name: &str| format!("`{name}`");
    let shown: Vec<_> = names
        .iter()
        .take(MAX_SHOWN)
        .map(|n| quote(n.as_ref()))
        .collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// As much of `text` as a one-line message can quote.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(160) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
