//! Kuhn poker for two or three players, with observations keyed as OpenSpiel keys its information states.

use crate::game::{Game, State, StateType};

const ACTIONS: [&str; 2] = ["p", "b"];

pub(super) struct KuhnPoker {
    pub players: usize,
}

impl Game for KuhnPoker {
    fn num_players(&self) -> usize {
        self.players
    }

    fn utility_range(&self) -> [f64; 2] {
        [-2.0, 2.0 * (self.players - 1) as f64]
    }

    fn is_zero_sum(&self) -> bool {
        true
    }

    fn rules(&self) -> &'static str {
        if self.players == 3 {
            return "You are playing Kuhn poker. The deck is four cards: 0, 1, 2 and 3. Each of three \
                    players puts 1 chip in the pot and is dealt one hidden card. In turn, they pass \
                    (p) or bet 1 chip (b). After a bet, each other player calls it (b) or folds (p). \
                    The highest card that has not folded takes the pot. You see your card and then \
                    the moves so far: 0pbp means that you hold 0, you passed, the next player bet, \
                    and the last folded. Reply with one letter: p or b.";
        }
        "You are playing Kuhn poker. The deck is three cards: 0, 1 and 2. Each of two players puts \
         1 chip in the pot and is dealt one hidden card. In turn, they pass (p) or bet 1 chip (b). \
         After a bet, b calls it and p folds. If both pass or a bet is called, the higher card \
         takes the pot. You see your card and then the moves so far: 0pb means that you hold 0, \
         you passed, and your opponent bet. Reply with one letter: p or b."
    }

    fn new_initial_state(&self) -> Box<dyn State> {
        Box::new(KuhnState {
            players: self.players,
            cards: ['0', '1', '2', '3'],
            dealt: 0,
            actions: String::new(),
        })
    }
}

#[derive(Clone)]
struct KuhnState {
    players: usize,
    /// The dealt cards in player order, and then the rest. The deck has one card more than there are
    /// players.
    cards: [char; 4],
    dealt: usize,
    actions: String,
}

impl KuhnState {
    fn returns(&self) -> Vec<f64> {
        let mut stakes = vec![1.0; self.players];
        for (turn, _) in self.actions.match_indices('b') {
            stakes[turn % self.players] = 2.0;
        }
        // Whoever has put in less than another has folded.
        let rank = |&player: &usize| (stakes[player] > 1.0, self.cards[player]);
        let winner = (0..self.players).max_by_key(rank);
        let pot: f64 = stakes.iter().sum();
        let won = |player| if Some(player) == winner { pot } else { 0.0 };
        (0..self.players)
            .map(|player| won(player) - stakes[player])
            .collect()
    }
}

impl State for KuhnState {
    fn state_type(&self) -> StateType {
        if self.dealt < self.players {
            return StateType::uniform_chance(self.players + 1 - self.dealt);
        }
        // Everyone acts once, counting from the first bet if there is one.
        let length = self.actions.find('b').unwrap_or(0) + self.players;
        if self.actions.len() < length {
            StateType::Decision(self.actions.len() % self.players)
        } else {
            StateType::Terminal(self.returns())
        }
    }

    fn observation_string(&self) -> String {
        let mut observation = String::with_capacity(1 + self.actions.len());
        observation.push(self.cards[self.actions.len() % self.players]);
        observation + &self.actions
    }

    fn legal_actions(&self) -> Vec<&'static str> {
        ACTIONS.to_vec()
    }

    fn apply_action(&mut self, index: usize) {
        if self.dealt < self.players {
            // The drawn card moves up to the dealt ones, and the rest of the deck keeps its order.
            self.cards[self.dealt..=self.dealt + index].rotate_right(1);
            self.dealt += 1;
        } else {
            self.actions.push_str(ACTIONS[index]);
        }
    }

    fn hidden_cards(&self) -> Option<String> {
        Some(self.cards[..self.players].iter().collect())
    }

    fn clone_box(&self) -> Box<dyn State> {
        Box::new(self.clone())
    }
}
