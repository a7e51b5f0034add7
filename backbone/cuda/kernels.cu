// Every GPU kernel. nvcc compiles this file for a GPU, and `host/emulator.cpp` for the CPU.
//
// A kernel takes one struct, whose fields `src/kernels/cuda` writes in the same order. None uses
// atomics, so every sum has a fixed order.

#include "adamw.cuh"
#include "attention.cuh"
#include "elementwise.cuh"
#include "linear.cuh"
#include "logits.cuh"
#include "rowwise.cuh"
