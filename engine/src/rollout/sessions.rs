//! An episode's sessions with the functions that keep state.

use std::collections::HashMap;
use std::rc::Rc;

use coevo_agents::Session;

/// By function, and by branch of the episode's tree.
#[derive(Default)]
pub(super) struct Sessions(HashMap<(usize, Vec<[u8; 32]>), Rc<Session>>);

impl Sessions {
    /// A new branch forks the session of its nearest ancestor.
    pub fn get(&mut self, function: usize, branch: &[[u8; 32]]) -> Rc<Session> {
        let key = |depth: usize| (function, branch[..depth].to_vec());
        let nearest = (0..=branch.len())
            .rev()
            .find_map(|depth| self.0.get(&key(depth)));
        let nearest = nearest.cloned().unwrap_or_default();
        let session = self.0.entry(key(branch.len()));
        session.or_insert_with(|| Rc::new(nearest.fork())).clone()
    }

    /// Each session with its function.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Session)> {
        self.0
            .iter()
            .map(|((function, _), session)| (*function, &**session))
    }
}
