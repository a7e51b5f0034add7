//! How many of a model's workers sample, when the others compute its updates.

/// How the workers are divided between sampling and updates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Balance {
    workers: usize,
    samplers: usize,
}

impl Balance {
    /// Half of the workers sample. It takes two workers to divide them.
    pub fn even(workers: usize) -> Option<Self> {
        (workers > 1).then_some(Self {
            workers,
            samplers: workers / 2,
        })
    }

    pub fn samplers(self) -> usize {
        self.samplers
    }

    /// The division that would make the slower side quickest, given the seconds that each has just taken.
    ///
    /// It takes each side's time to fall in proportion to its workers. That overrates what more samplers
    /// gain, since a long reply takes as long on any number of them, so a move goes only half of the way.
    pub fn after(self, sample_seconds: f64, update_seconds: f64) -> Self {
        let Self { workers, samplers } = self;
        let sampling = sample_seconds * samplers as f64;
        let updating = update_seconds * (workers - samplers) as f64;
        let step =
            |count: usize| (sampling / count as f64).max(updating / (workers - count) as f64);
        let best = (1..workers).fold(samplers, |best, count| {
            if step(count) < step(best) {
                count
            } else {
                best
            }
        });
        let distance = best.abs_diff(samplers).div_ceil(2);
        let samplers = if best > samplers {
            samplers + distance
        } else {
            samplers - distance
        };
        Self { workers, samplers }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_move_until_both_sides_take_as_long() {
        // Sampling is 6 seconds of one worker's time and the update is 2, so 6 of 8 should sample.
        let mut balance = Balance::even(8).unwrap();
        let mut counts = Vec::new();
        for _ in 0..4 {
            let samplers = balance.samplers() as f64;
            balance = balance.after(6.0 / samplers, 2.0 / (8.0 - samplers));
            counts.push(balance.samplers());
        }
        assert_eq!(counts, [5, 6, 6, 6]);
    }

    #[test]
    fn each_side_keeps_a_worker_and_an_idle_step_moves_none() {
        let two = Balance::even(2).unwrap();
        assert_eq!(two.after(100.0, 0.0), two);
        assert_eq!(two.after(0.0, 100.0), two);
        let eight = Balance::even(8).unwrap();
        assert_eq!(eight.after(0.0, 0.0), eight);
        assert_eq!(Balance::even(1), None);
    }
}
