//! The `[league]` table, compiled. The engine runs the league itself.
//!
//! Start with `settings`. It uses `sides`, `payoff`, `entrants` and `alternation` for their keys.
//! `table_size` limits what they ask for together.

mod alternation;
mod entrants;
mod payoff;
mod settings;
mod sides;
mod table_size;

pub use alternation::Alternation;
pub use entrants::{Entrant, Exploiter};
pub(crate) use payoff::Payoff;
pub use settings::LeagueSettings;
pub(super) use settings::compile;
pub use sides::Side;
