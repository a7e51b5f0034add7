//! The names of the random streams that several modules share. A draw is keyed by its purpose, so
//! changing one of these changes the results of every run.

pub(crate) const TRAINING: &str = "train";
pub(crate) const EXAMPLES: &str = "examples";
pub(crate) const WARM_UP: &str = "warm-up";

pub(crate) fn refill(batch: u64) -> String {
    format!("refill/{batch}")
}

pub(crate) fn evaluation(name: &str) -> String {
    format!("eval/{name}")
}
