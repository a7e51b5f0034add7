//! Finding the snapshots that have forgotten how to deal with an opponent.

use serde::Serialize;

use super::pair_table::PairTable;
use crate::players::Member;

/// A side's later snapshot loses to an opponent that an earlier one beat. Where their payoffs are not
/// constant-sum, it earns less against that opponent.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Regression {
    pub side: String,
    pub earlier: String,
    pub later: String,
    pub opponent: String,
    /// Only if there are more than two sides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opponent_side: Option<String>,
}

/// A win, a loss or a fall counts only if it lies beyond the intervals. `members` are the table's rows
/// and its columns.
pub(super) fn find(
    table: &PairTable,
    members: [&[Member]; 2],
    names_side: bool,
) -> Vec<Regression> {
    let constant_sum = table.constant_sum;
    let mut found = Vec::new();
    for (side, name) in table.sides.iter().enumerate() {
        for (other, opponent) in members[1 - side].iter().enumerate() {
            // The earlier snapshot that later ones are compared with, and the payoff they must reach.
            let mut best: Option<(&Member, f64)> = None;
            let snapshots = members[side].iter().enumerate();
            for (own, member) in snapshots.filter(|(_, member)| member.entrant.is_none()) {
                let [row, column] = if side == 0 {
                    [own, other]
                } else {
                    [other, own]
                };
                let [Some(ours), Some(theirs)] =
                    [side, 1 - side].map(|side| table.payoffs[side][row][column])
                else {
                    continue;
                };
                let even = (ours.mean + theirs.mean) / 2.0;
                match best {
                    Some((earlier, least)) if ours.high < least => found.push(Regression {
                        side: name.clone(),
                        earlier: earlier.to_string(),
                        later: member.to_string(),
                        opponent: opponent.to_string(),
                        opponent_side: names_side.then(|| table.sides[1 - side].clone()),
                    }),
                    _ if constant_sum && ours.low > even => best = Some((member, even)),
                    _ if !constant_sum && best.is_none_or(|(_, least)| ours.low > least) => {
                        best = Some((member, ours.low))
                    }
                    _ => {}
                }
            }
        }
    }
    found
}
