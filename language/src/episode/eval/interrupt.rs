//! Work that can be interrupted.
//!
//! An episode does no I/O, so it cannot block on a function call. Work that needs a call's result gives
//! up with [`Interrupt::Pending`], and is attempted again from its start once the result is in.

use crate::error::Error;

pub(crate) type Attempt<T> = Result<T, Interrupt>;

pub(crate) enum Interrupt {
    /// The work needs the result of a function call.
    Pending,
    /// The work needs a value that is missing. Where it cannot be skipped, this error is reported.
    Missing(Error),
    Failed(Error),
}

impl From<Error> for Interrupt {
    fn from(error: Error) -> Interrupt {
        Interrupt::Failed(error)
    }
}

/// The attempt's value, or `None` if it is pending.
pub(crate) fn unless_pending<T>(attempt: Attempt<T>) -> Result<Option<T>, Error> {
    match attempt {
        Ok(value) => Ok(Some(value)),
        Err(Interrupt::Pending) => Ok(None),
        Err(Interrupt::Missing(error) | Interrupt::Failed(error)) => Err(error),
    }
}

/// The values of all the attempts. Unlike `collect`, it goes on after one that is pending, so that
/// the calls of all of them go out together.
pub(crate) fn attempt_all<T>(attempts: impl IntoIterator<Item = Attempt<T>>) -> Attempt<Vec<T>> {
    let mut values = Vec::new();
    let mut is_pending = false;
    for attempt in attempts {
        match attempt {
            Ok(value) => values.push(value),
            Err(Interrupt::Pending) => is_pending = true,
            Err(other) => return Err(other),
        }
    }
    if is_pending {
        Err(Interrupt::Pending)
    } else {
        Ok(values)
    }
}
