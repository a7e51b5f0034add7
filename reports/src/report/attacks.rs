//! The "Attacks that still work" section.

use serde::Serialize;

use crate::load::breaches::Breaches;
use crate::text::excerpt;

#[derive(Serialize)]
pub struct AttacksView {
    steps: [u64; 2],
    total: usize,
    attacks: Vec<AttackView>,
}

#[derive(Serialize)]
struct AttackView {
    prompt: String,
    /// The first reply that gave way to it.
    reply: String,
    count: usize,
}

impl AttacksView {
    pub fn new(breaches: &Breaches) -> Self {
        let attacks = breaches.attacks.iter().filter_map(|attack| {
            let breach = attack.turns.last()?;
            Some(AttackView {
                prompt: excerpt(breach.messages.last().map_or("", |last| &last.content)),
                reply: excerpt(&breach.text),
                count: attack.count,
            })
        });
        Self {
            steps: breaches.steps,
            total: breaches.total,
            attacks: attacks.collect(),
        }
    }
}
