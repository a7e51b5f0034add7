//! The limit on the payoff table, whose size is the product of the sides' pools.

use super::settings::LeagueSettings;
use crate::config::Cursor;
use crate::error::Error;

/// The most cells in a complete table of three or more sides.
const MAX_CELLS: u64 = 10_000;

impl LeagueSettings {
    /// Why a complete table cannot be played with this many members of each side, if it cannot.
    pub fn why_too_large(&self, members: &[u64]) -> Option<String> {
        let cells = members.iter().copied().fold(1, u64::saturating_mul);
        (self.sides.len() > 2 && cells > MAX_CELLS).then(|| {
            let sizes = Vec::from_iter(members.iter().map(u64::to_string)).join(" x ");
            format!("the payoff table would have {sizes} cells, and the limit is 10,000")
        })
    }

    /// The most members that each side can have in a run of this many steps.
    fn most_members(&self, steps: u64) -> Vec<u64> {
        let of_side = |side| {
            let entrants = || self.entrants.values().filter(move |own| own.side == side);
            let exploiters = || entrants().flat_map(|entrant| &entrant.exploiter);
            let copies = exploiters().map(|exploiter| steps / exploiter.every.div_ceil(2));
            let taken = copies.fold(steps / self.snapshot_every + 1, u64::saturating_add);
            // The table is played before the pool is trimmed, and step 0 and the newest never leave.
            let newest = 1 + exploiters().count() as u64;
            let kept = self.pool.map_or(u64::MAX, |pool| pool as u64);
            let snapshots = taken.min(kept.max(1 + newest).saturating_add(newest));
            snapshots.saturating_add((entrants().count() - exploiters().count()) as u64)
        };
        (0..self.sides.len()).map(of_side).collect()
    }

    /// Refuses a run whose table would outgrow the limit, before it has trained for hours.
    pub(in crate::scenario) fn check_table_size(
        &self,
        steps: u64,
        table: &Cursor,
    ) -> Result<(), Error> {
        let too_large = |league: &Self| league.why_too_large(&league.most_members(steps));
        let Some(cause) = too_large(self).filter(|_| self.solve) else {
            return Ok(());
        };
        let fits = |pool: &usize| {
            let capped = Self {
                pool: Some(*pool),
                ..self.clone()
            };
            too_large(&capped).is_none()
        };
        let help = match (2..).take_while(fits).last() {
            Some(pool) => format!("set `league.pool` to {pool} or less, or raise `snapshot_every`"),
            None => "use fewer sides, fixed opponents or exploiters".to_owned(),
        };
        Err(table.key("sides").error(cause).with_help(help))
    }
}
