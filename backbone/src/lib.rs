//! The tensor work: loading, transformer, adapters, sampling, loss and optimizer.
