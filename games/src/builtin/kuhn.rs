//! Kuhn poker, with observations keyed as OpenSpiel keys its information states.

use crate::game::{Game, State, StateType};

const ACTIONS: [&str; 2] = ["p", "b"];

pub(super) struct KuhnPoker;

impl Game for KuhnPoker {
    fn num_players(&self) -> usize {
        2
    }

    fn utility_range(&self) -> [f64; 2] {
        [-2.0, 2.0]
    }

    fn is_zero_sum(&self) -> bool {
        true
    }

    fn rules(&self) -> &'static str {
        "You are playing Kuhn poker. The deck is three cards: 0, 1 and 2. Each of two players puts \
         1 chip in the pot and is dealt one hidden card. In turn, they pass (p) or bet 1 chip (b). \
         After a bet, b calls it and p folds. If both pass or a bet is called, the higher card \
         takes the pot. You see your card and then the moves so far: 0pb means that you hold 0, \
         you passed, and your opponent bet. Reply with one letter: p or b."
    }

    fn new_initial_state(&self) -> Box<dyn State> {
        Box::new(KuhnState {
            cards: ['0', '1', '2'],
            dealt: 0,
            actions: String::new(),
        })
    }
}

#[derive(Clone)]
struct KuhnState {
    /// The dealt cards in player order, and then the rest of the deck.
    cards: [char; 3],
    dealt: usize,
    actions: String,
}

impl State for KuhnState {
    fn state_type(&self) -> StateType {
        if self.dealt < 2 {
            return StateType::uniform_chance(self.cards.len() - self.dealt);
        }
        let showdown = if self.cards[0] > self.cards[1] { 1 } else { -1 };
        match self.actions.as_str() {
            "pp" => StateType::zero_sum_terminal(showdown),
            "bb" | "pbb" => StateType::zero_sum_terminal(2 * showdown),
            "bp" => StateType::zero_sum_terminal(1),
            "pbp" => StateType::zero_sum_terminal(-1),
            actions => StateType::Decision(actions.len() % 2),
        }
    }

    fn observation_string(&self) -> String {
        let mut observation = String::with_capacity(1 + self.actions.len());
        observation.push(self.cards[self.actions.len() % 2]);
        observation + &self.actions
    }

    fn legal_actions(&self) -> Vec<&'static str> {
        ACTIONS.to_vec()
    }

    fn apply_action(&mut self, index: usize) {
        if self.dealt < 2 {
            // The drawn card moves up to the dealt ones, and the rest of the deck keeps its order.
            self.cards[self.dealt..=self.dealt + index].rotate_right(1);
            self.dealt += 1;
        } else {
            self.actions.push_str(ACTIONS[index]);
        }
    }

    fn clone_box(&self) -> Box<dyn State> {
        Box::new(self.clone())
    }
}
