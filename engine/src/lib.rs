//! The loop: league, credit, evaluation and checkpoints.
