//! The work that a backbone does, as plain data.

use serde::{Deserialize, Serialize};

use crate::{Backbone, Gradient, Prompt, Reply, Result, Sequence, VersionId};

#[derive(Serialize, Deserialize)]
pub enum Job {
    Sample(Vec<Prompt>),
    Score(VersionId, Vec<Sequence>),
    Differentiate(VersionId, Vec<Sequence>),
}

/// What a job comes to; what it did not ask for is empty.
#[derive(Default, Serialize, Deserialize)]
pub struct Done {
    pub replies: Vec<Vec<Reply>>,
    /// A score has only the log-probabilities.
    pub gradient: Gradient,
}

impl Backbone {
    pub fn run(&mut self, job: &Job) -> Result<Done> {
        let mut done = Done::default();
        match job {
            Job::Sample(prompts) => done.replies = self.sample(prompts)?,
            Job::Score(id, sequences) => done.gradient.logprobs = self.score(*id, sequences)?,
            Job::Differentiate(id, sequences) => done.gradient = self.gradient(*id, sequences)?,
        }
        Ok(done)
    }
}
