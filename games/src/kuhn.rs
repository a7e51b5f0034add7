//! Kuhn poker, with views keyed as OpenSpiel keys its information states.

use super::{Game, Next, State};

const MOVES: [&str; 2] = ["p", "b"];

pub(super) struct Kuhn;

impl Game for Kuhn {
    fn seats(&self) -> usize {
        2
    }

    fn range(&self) -> [f64; 2] {
        [-2.0, 2.0]
    }

    fn zero_sum(&self) -> bool {
        true
    }

    fn rules(&self) -> &'static str {
        "You are playing Kuhn poker. The deck is three cards: 0, 1 and 2. Each of two players puts \
         1 chip in the pot and is dealt one hidden card. In turn, they pass (p) or bet 1 chip (b). \
         After a bet, b calls it and p folds. If both pass or a bet is called, the higher card \
         takes the pot. You see your card and then the moves so far: 0pb means that you hold 0, \
         you passed, and your opponent bet. Reply with one letter: p or b."
    }

    fn start(&self) -> Box<dyn State> {
        Box::new(Hand {
            cards: ['0', '1', '2'],
            dealt: 0,
            moves: String::new(),
        })
    }
}

#[derive(Clone)]
struct Hand {
    /// The dealt cards in seat order, and then the rest of the deck.
    cards: [char; 3],
    dealt: usize,
    moves: String,
}

impl State for Hand {
    fn next(&self) -> Next {
        if self.dealt < 2 {
            return Next::draw_among(self.cards.len() - self.dealt);
        }
        let showdown = if self.cards[0] > self.cards[1] { 1 } else { -1 };
        match self.moves.as_str() {
            "pp" => Next::first_gains(showdown),
            "bb" | "pbb" => Next::first_gains(2 * showdown),
            "bp" => Next::first_gains(1),
            "pbp" => Next::first_gains(-1),
            moves => Next::Seat(moves.len() % 2),
        }
    }

    fn view(&self) -> String {
        let mut view = String::with_capacity(1 + self.moves.len());
        view.push(self.cards[self.moves.len() % 2]);
        view + &self.moves
    }

    fn legal(&self) -> Vec<&'static str> {
        MOVES.to_vec()
    }

    fn apply(&mut self, choice: usize) {
        if self.dealt < 2 {
            self.cards[self.dealt..=self.dealt + choice].rotate_right(1);
            self.dealt += 1;
        } else {
            self.moves.push_str(MOVES[choice]);
        }
    }

    fn fork(&self) -> Box<dyn State> {
        Box::new(self.clone())
    }
}
