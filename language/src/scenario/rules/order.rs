//! The order in which named values are evaluated.

use super::turn::TurnRule;
use crate::error::{Error, list};
use crate::scenario::names::{Bound, Name, Reference};

/// Sorts one turn's `let` values. A value that reads its own name is no cycle if `earlier` says
/// that the name can have a value from before, since it then means that value.
pub(super) fn lets(
    values: Vec<(Name, Bound)>,
    earlier: impl Fn(Name) -> bool,
) -> Result<Vec<(Name, Bound)>, Error> {
    sort(
        values,
        |(own, bound), (other, _)| {
            bound.references.contains(&Reference::Up(*other)) && !(own == other && earlier(*own))
        },
        |(_, bound)| bound,
    )
}

/// Sorts the `score` names. Each is evaluated in all of a step's episodes before the next one is.
pub(super) fn scores(turns: &[TurnRule]) -> Result<Vec<Name>, Error> {
    let all: Vec<_> = turns.iter().flat_map(|turn| &turn.scores).collect();
    let sorted = sort(
        all,
        |(_, bound), (other, _)| bound.names().any(|name| name == *other),
        |(_, bound)| bound,
    )?;
    // A name that several turns define goes where the last of them does.
    let mut names = Vec::new();
    for (name, _) in sorted {
        names.retain(|known| known != name);
        names.push(*name);
    }
    Ok(names)
}

/// A topological sort, which reports a cycle by the keys of the formulas in it.
fn sort<T>(
    mut waiting: Vec<T>,
    needs: impl Fn(&T, &T) -> bool,
    bound: impl Fn(&T) -> &Bound,
) -> Result<Vec<T>, Error> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        // A chain of dependencies either ends at a value that needs nothing, or is a cycle.
        let mut chain = vec![0];
        let mut last = 0;
        while let Some(next) = waiting
            .iter()
            .position(|other| needs(&waiting[last], other))
        {
            if let Some(start) = chain.iter().position(|&index| index == next) {
                let cycle = chain[start..]
                    .iter()
                    .map(|&i| &bound(&waiting[i]).formula.key);
                let cycle = list(&cycle.collect::<Vec<_>>());
                let place = &bound(&waiting[next]).formula.place;
                return Err(place.error(format!("a cycle among values: {cycle}")));
            }
            chain.push(next);
            last = next;
        }
        ordered.push(waiting.remove(last));
    }
    Ok(ordered)
}
