//! Splits a sorted list of sequences into chunks that share as little as they can.

use std::ops::Range;

/// What one of a sorted list of sequences adds to the prefix tree.
#[derive(Clone, Copy)]
pub(super) struct Branch {
    /// The length of the prefix that it has in common with the previous sequence.
    pub shared: usize,
    /// The number of tokens after that prefix.
    pub new: usize,
}

/// Splits the list into chunks that each hold a first sequence and at most `budget` more tokens.
/// The first is not counted, so that the replies to a prompt longer than the budget still share it.
pub(super) fn split_chunks(branches: &[Branch], budget: usize) -> Vec<Range<usize>> {
    let mut chunks = Vec::new();
    let mut start = 0;
    while start < branches.len() {
        let mut end = start + 1;
        let mut size = 0;
        while end < branches.len() && size + branches[end].new <= budget {
            size += branches[end].new;
            end += 1;
        }
        if end < branches.len() {
            // A prefix that is shared across a cut is computed twice. So cut at the point in the
            // second half of the chunk where that prefix is shortest.
            let candidates = (start + end).div_ceil(2).max(start + 1)..=end;
            end = candidates
                .rev()
                .min_by_key(|&cut| branches[cut].shared)
                .unwrap_or(end);
        }
        chunks.push(start..end);
        start = end;
    }
    chunks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_end_between_prompts_where_they_can() {
        // Two prompts of 50 tokens, each with four replies of 10.
        let group =
            [(0, 60), (50, 10), (50, 10), (50, 10)].map(|(shared, new)| Branch { shared, new });
        let branches = [group, group].concat();
        assert_eq!(split_chunks(&branches, 105), [0..4, 4..8]);
        assert_eq!(split_chunks(&branches, 120).len(), 1);
        assert_eq!(split_chunks(&branches, 10), [0..2, 2..4, 4..6, 6..8]);
        assert_eq!(split_chunks(&branches, 0).len(), 8);
    }
}
