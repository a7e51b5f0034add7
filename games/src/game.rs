//! The interface that every built-in game implements.

/// The rules of a game, shared by all of its playthroughs.
pub trait Game: Send + Sync {
    /// The number of players.
    fn num_players(&self) -> usize;

    /// The least and the greatest return that a player can get.
    fn utility_range(&self) -> [f64; 2];

    /// Whether the players' returns always add up to zero.
    fn is_zero_sum(&self) -> bool;

    /// A few sentences for a pretrained model: the rules, how to read an observation, and how to
    /// write an action.
    fn rules(&self) -> &'static str;

    /// The state before any chance outcome or action.
    fn new_initial_state(&self) -> Box<dyn State>;
}

/// A point in one playthrough of a game.
pub trait State {
    /// Whether chance acts next, a player does, or the game is over.
    fn state_type(&self) -> StateType;

    /// What the current player can see. It must determine the player and the legal actions.
    fn observation_string(&self) -> String;

    /// The current player's legal actions, as a model writes them.
    fn legal_actions(&self) -> Vec<&'static str>;

    /// Applies a chance outcome or a legal action, given by its index in the list of them.
    fn apply_action(&mut self, index: usize);

    /// In a card game that is over, the rank of each player's hidden card, one character each.
    fn hidden_cards(&self) -> Option<String> {
        None
    }

    /// A copy that can be played on independently.
    fn clone_box(&self) -> Box<dyn State>;

    /// A copy with one more chance outcome or action applied.
    fn child(&self, index: usize) -> Box<dyn State> {
        let mut child = self.clone_box();
        child.apply_action(index);
        child
    }
}

/// Who acts in a [`State`].
#[derive(Clone, Debug, PartialEq)]
pub enum StateType {
    /// Chance acts, with this probability for each outcome.
    Chance(Vec<f64>),
    /// This player acts. Players are numbered from 0.
    Decision(usize),
    /// The game is over, with this return for each player.
    Terminal(Vec<f64>),
}

impl StateType {
    pub(crate) fn uniform_chance(outcomes: usize) -> Self {
        Self::Chance(vec![1.0 / outcomes as f64; outcomes])
    }

    /// The end of a two-player game in which the first player wins what the second loses.
    pub(crate) fn zero_sum_terminal(first_return: i32) -> Self {
        // The return is negated as an integer, so that a draw is not written as -0.0.
        Self::Terminal(vec![f64::from(first_return), f64::from(-first_return)])
    }
}
