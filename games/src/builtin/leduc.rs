//! Leduc poker, under OpenSpiel's rules.

use crate::game::{Game, State, StateType};

const CARDS: [&str; 6] = ["Js", "Jh", "Qs", "Qh", "Ks", "Kh"];
const SUITS: usize = 2;
/// The size of a raise in each round.
const RAISE_SIZES: [i32; 2] = [2, 4];
const MAX_RAISES: usize = 2;

pub(super) struct LeducPoker;

impl Game for LeducPoker {
    fn num_players(&self) -> usize {
        2
    }

    fn utility_range(&self) -> [f64; 2] {
        [-13.0, 13.0]
    }

    fn is_zero_sum(&self) -> bool {
        true
    }

    fn rules(&self) -> &'static str {
        "You are playing Leduc poker. The deck is six cards: J, Q and K, from low to high, in \
         suits s and h. Each of two players puts 1 chip in the pot and is dealt one hidden card. \
         There are two rounds of betting, both opened by the first player, and one public card is \
         dealt between them. You may check or call (c), raise (r), or, when facing a raise, fold \
         (f). A raise is 2 chips in the first round and 4 in the second, and a round allows two. \
         At the end, a card that pairs the public card takes the pot, otherwise the higher rank \
         does, and equal ranks split it. You see your card, the first round's moves, the public \
         card and the second round's moves: KsrcQhr means that you hold Ks, a raise was called, Qh \
         was dealt, and your opponent raised. Reply with one letter: f, c or r."
    }

    fn new_initial_state(&self) -> Box<dyn State> {
        Box::new(LeducState {
            cards: [0, 1, 2, 3, 4, 5],
            dealt: 0,
            rounds: Default::default(),
            stakes: [1, 1],
        })
    }
}

#[derive(Clone)]
struct LeducState {
    /// Each player's card, the public card, and then the rest of the deck.
    cards: [usize; 6],
    dealt: usize,
    /// The actions of each betting round, one letter each.
    rounds: [String; 2],
    /// What each player has put in the pot.
    stakes: [i32; 2],
}

impl LeducState {
    fn round(&self) -> usize {
        usize::from(self.dealt == 3)
    }

    fn actions(&self) -> &str {
        &self.rounds[self.round()]
    }

    fn current_player(&self) -> usize {
        self.actions().len() % 2
    }

    fn round_is_called(&self) -> bool {
        self.actions().len() > 1 && self.actions().ends_with('c')
    }

    fn awaits_card(&self) -> bool {
        self.dealt < 2 || (self.round() == 0 && self.round_is_called())
    }

    /// Whether the card pairs the public card, and then its rank. The greater one wins.
    fn strength(&self, player: usize) -> (bool, usize) {
        let rank = self.cards[player] / SUITS;
        (rank == self.cards[2] / SUITS, rank)
    }
}

impl State for LeducState {
    fn state_type(&self) -> StateType {
        if self.awaits_card() {
            StateType::uniform_chance(CARDS.len() - self.dealt)
        } else if self.actions().ends_with('f') {
            StateType::zero_sum_terminal(match self.current_player() {
                0 => self.stakes[1],
                _ => -self.stakes[0],
            })
        } else if self.round_is_called() {
            let showdown = self.strength(0).cmp(&self.strength(1)) as i32;
            StateType::zero_sum_terminal(showdown * self.stakes[0])
        } else {
            StateType::Decision(self.current_player())
        }
    }

    fn observation_string(&self) -> String {
        let private = CARDS[self.cards[self.current_player()]];
        let public = match self.round() {
            0 => "",
            _ => CARDS[self.cards[2]],
        };
        [private, &self.rounds[0], public, &self.rounds[1]].concat()
    }

    fn legal_actions(&self) -> Vec<&'static str> {
        match self.actions().matches('r').count() {
            0 => vec!["c", "r"],
            MAX_RAISES => vec!["f", "c"],
            _ => vec!["f", "c", "r"],
        }
    }

    fn apply_action(&mut self, index: usize) {
        if self.awaits_card() {
            // The drawn card moves up to the dealt ones, and the rest of the deck keeps its order.
            self.cards[self.dealt..=self.dealt + index].rotate_right(1);
            self.dealt += 1;
            return;
        }
        let player = self.current_player();
        let round = self.round();
        let action = self.legal_actions()[index];
        match action {
            "c" => self.stakes[player] = self.stakes[1 - player],
            "r" => self.stakes[player] = self.stakes[1 - player] + RAISE_SIZES[round],
            _ => {}
        }
        self.rounds[round].push_str(action);
    }

    fn hidden_cards(&self) -> Option<String> {
        let rank = |&card: &usize| &CARDS[card][..1];
        Some(self.cards[..2].iter().map(rank).collect())
    }

    fn clone_box(&self) -> Box<dyn State> {
        Box::new(self.clone())
    }
}
