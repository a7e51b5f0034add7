//! What is played: scenario files, expressions, tasks and the episode tree.
