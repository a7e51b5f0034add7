// The optimizer, on all of a policy's parameters laid end to end.
#pragma once
#include "common.cuh"

#define FOR_PARAMETERS(index, count) \
    for (i64 index = blockIdx.x * blockDim.x + threadIdx.x; index < (count); index += gridDim.x * blockDim.x)

struct SumOfSquares {
    double* by_block;
    const float* values;
    i64 count;
};

KERNEL(sum_of_squares, SumOfSquares, 256) {
    double sum = 0;
    FOR_PARAMETERS(index, a.count) sum += double(a.values[index]) * a.values[index];
    sum = block_sum(sum);
    if (threadIdx.x == 0) a.by_block[blockIdx.x] = sum;
}

struct AddGradients {
    float* sum;
    const float *first, *second;
    i64 count;
};

KERNEL(add_gradients, AddGradients, 256) {
    FOR_PARAMETERS(index, a.count) a.sum[index] = a.first[index] + a.second[index];
}

struct AdamW {
    float *new_weights, *new_first, *new_second;
    const float *weights, *first, *second, *gradient;
    i64 count;
    float clip, first_rate, second_rate, step_size, correction2_sqrt, eps;
};

// `__fmul_rn` is never fused with an addition, so the result has the same bits as the host's.
KERNEL(adamw, AdamW, 256) {
    FOR_PARAMETERS(index, a.count) {
        float g = __fmul_rn(a.gradient[index], a.clip), m = a.first[index], v = a.second[index];
        m += __fmul_rn(a.first_rate, g - m);
        v += __fmul_rn(a.second_rate, __fmul_rn(g, g) - v);
        a.new_first[index] = m;
        a.new_second[index] = v;
        a.new_weights[index] = a.weights[index] - __fmul_rn(a.step_size, m) / (sqrtf(v) / a.correction2_sqrt + a.eps);
    }
}
