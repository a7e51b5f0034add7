//! Addressed randomness. A random draw depends only on where in the run it is made, and never on what
//! was drawn before it. Work can therefore be done in any order and still give the same results.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

/// The seed of one random stream.
pub(crate) type Key = [u8; 32];

/// Where in a run a random draw is made.
#[derive(Clone, Copy, Debug)]
pub struct Address<'a> {
    /// The scenario's seed.
    pub seed: u64,
    /// What the draws are for. Different purposes share no stream.
    pub purpose: &'a str,
    /// The training step.
    pub step: u64,
    /// The episode's index in the step.
    pub episode: u64,
}

impl Address<'_> {
    /// The seed of the stream at `path` under this address.
    pub fn key(&self, path: &[u64]) -> [u8; 32] {
        let mut hash = Sha256::new();
        // With the purpose's length in front, no two addresses are hashed as the same bytes.
        let length = self.purpose.len() as u64;
        for field in [self.seed, self.step, self.episode, length] {
            hash.update(field.to_le_bytes());
        }
        hash.update(self.purpose);
        for part in path {
            hash.update(part.to_le_bytes());
        }
        hash.finalize().into()
    }

    /// The stream at `path` under this address.
    pub fn stream(&self, path: &[u64]) -> ChaCha8Rng {
        ChaCha8Rng::from_seed(self.key(path))
    }
}

/// The key one level under `parent`. Deriving each key from its parent's makes a deep path cost no more
/// than a shallow one.
pub fn child_key(parent: &Key, label: &str, index: u64) -> Key {
    Sha256::new()
        .chain_update(parent)
        .chain_update(index.to_le_bytes())
        .chain_update(label)
        .finalize()
        .into()
}
