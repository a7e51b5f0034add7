//! Leduc poker, under OpenSpiel's rules.

use super::{Game, Next, State};

const CARDS: [&str; 6] = ["Js", "Jh", "Qs", "Qh", "Ks", "Kh"];
const SUITS: usize = 2;
/// The size of a raise in each round.
const RAISES: [i32; 2] = [2, 4];
const RAISES_A_ROUND: usize = 2;

pub(super) struct Leduc;

impl Game for Leduc {
    fn seats(&self) -> usize {
        2
    }

    fn range(&self) -> [f64; 2] {
        [-13.0, 13.0]
    }

    fn zero_sum(&self) -> bool {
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

    fn start(&self) -> Box<dyn State> {
        Box::new(Hand {
            cards: [0, 1, 2, 3, 4, 5],
            dealt: 0,
            rounds: Default::default(),
            stakes: [1, 1],
        })
    }
}

#[derive(Clone)]
struct Hand {
    /// Each seat's card, the public card, and then the rest of the deck.
    cards: [usize; 6],
    dealt: usize,
    rounds: [String; 2],
    stakes: [i32; 2],
}

impl Hand {
    fn round(&self) -> usize {
        usize::from(self.dealt == 3)
    }

    fn moves(&self) -> &str {
        &self.rounds[self.round()]
    }

    fn seat(&self) -> usize {
        self.moves().len() % 2
    }

    fn round_is_called(&self) -> bool {
        self.moves().len() > 1 && self.moves().ends_with('c')
    }

    fn awaits_card(&self) -> bool {
        self.dealt < 2 || (self.round() == 0 && self.round_is_called())
    }

    fn strength(&self, seat: usize) -> (bool, usize) {
        let rank = self.cards[seat] / SUITS;
        (rank == self.cards[2] / SUITS, rank)
    }
}

impl State for Hand {
    fn next(&self) -> Next {
        if self.awaits_card() {
            Next::draw_among(CARDS.len() - self.dealt)
        } else if self.moves().ends_with('f') {
            Next::first_gains(match self.seat() {
                0 => self.stakes[1],
                _ => -self.stakes[0],
            })
        } else if self.round_is_called() {
            let showdown = self.strength(0).cmp(&self.strength(1)) as i32;
            Next::first_gains(showdown * self.stakes[0])
        } else {
            Next::Seat(self.seat())
        }
    }

    fn view(&self) -> String {
        let private = CARDS[self.cards[self.seat()]];
        let public = match self.round() {
            0 => "",
            _ => CARDS[self.cards[2]],
        };
        [private, &self.rounds[0], public, &self.rounds[1]].concat()
    }

    fn legal(&self) -> Vec<&'static str> {
        match self.moves().matches('r').count() {
            0 => vec!["c", "r"],
            RAISES_A_ROUND => vec!["f", "c"],
            _ => vec!["f", "c", "r"],
        }
    }

    fn apply(&mut self, choice: usize) {
        if self.awaits_card() {
            self.cards[self.dealt..=self.dealt + choice].rotate_right(1);
            self.dealt += 1;
            return;
        }
        let (seat, round) = (self.seat(), self.round());
        let played = self.legal()[choice];
        match played {
            "c" => self.stakes[seat] = self.stakes[1 - seat],
            "r" => self.stakes[seat] = self.stakes[1 - seat] + RAISES[round],
            _ => {}
        }
        self.rounds[round].push_str(played);
    }

    fn fork(&self) -> Box<dyn State> {
        Box::new(self.clone())
    }
}
