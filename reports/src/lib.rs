//! What is recorded: the run folder, and the report made from it.
