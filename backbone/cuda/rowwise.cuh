// The norm, the MLP's activation and the rotary embedding. The first two run forward in `linear.cuh`.
#pragma once
#include "common.cuh"

INLINE float inverse_rms(const Matrix& x, int row, float eps) {
    float squares = 0;
    FOR_VECTORS(column, x.columns) {
        Floats values = x.load(row, column);
        FOR_ELEMENTS(i) squares += values.at[i] * values.at[i];
    }
    return 1.0f / sqrtf(block_sum(squares) / x.columns + eps);
}

// `x * sigmoid(linear * x + cubic * x³)`
struct Activation {
    float linear, cubic;

    INLINE float sigmoid(float x) const { return __fdividef(1.0f, 1.0f + __expf(-x * (linear + cubic * x * x))); }
};

struct NormBackward {
    Matrix dx, dy, x, weight, addend;
    float eps;
};

// The grid is `[rows, parts of a row that are normalised on their own]`.
KERNEL(rms_norm_backward, NormBackward, 1024) {
    int row = blockIdx.x, width = a.weight.columns, first = blockIdx.y * width;
    Matrix x = a.x.column_range(first, width), dy = a.dy.column_range(first, width);
    float scale = inverse_rms(x, row, a.eps), projection = 0;
    FOR_VECTORS(column, width) {
        Floats xs = x.load(row, column), dys = dy.load(row, column), weights = a.weight.load(0, column);
        FOR_ELEMENTS(i) projection += dys.at[i] * weights.at[i] * xs.at[i];
    }
    projection = block_sum(projection) * scale * scale / width;
    FOR_VECTORS(column, width) {
        Floats xs = x.load(row, column), dys = dy.load(row, column), weights = a.weight.load(0, column);
        Floats dx = a.addend.data ? a.addend.column_range(first, width).load(row, column) : Floats{};
        FOR_ELEMENTS(i) dx.at[i] += (dys.at[i] * weights.at[i] - xs.at[i] * projection) * scale;
        a.dx.column_range(first, width).store(row, column, dx);
    }
}

struct GluBackward {
    Matrix dgate, dup, dy, gate, up;
    Activation activation;
};

// One block for each row.
KERNEL(glu_backward, GluBackward, 1024) {
    int row = blockIdx.x;
    FOR_VECTORS(column, a.dy.columns) {
        Floats dy = a.dy.load(row, column), gate = a.gate.load(row, column), up = a.up.load(row, column);
        Floats dgate, dup;
        FOR_ELEMENTS(i) {
            float x = gate.at[i], sigmoid = a.activation.sigmoid(x);
            float slope = a.activation.linear + 3 * a.activation.cubic * x * x;
            dgate.at[i] = dy.at[i] * up.at[i] * (sigmoid + x * sigmoid * (1 - sigmoid) * slope);
            dup.at[i] = dy.at[i] * x * sigmoid;
        }
        a.dgate.store(row, column, dgate);
        a.dup.store(row, column, dup);
    }
}

// Rotates `q` and `k` in place. With `slots`, the keys go to those rows of the KV cache instead, and so
// do the values.
struct Rope {
    Matrix q, k, v, cached_keys, cached_values, cos, sin;
    const int* slots;
    int head_dim;
    // -1 rotates backward.
    float sign;
};

INLINE void rotate_pair(const Rope& a, const Matrix& from, const Matrix& to, int to_row, int pair, int rotated) {
    int row = blockIdx.x, head = pair / (a.head_dim / 2) * a.head_dim, index = pair % (a.head_dim / 2);
    bool rotates = index < rotated;
    int first = head + (rotates ? index : 2 * index), second = first + (rotates ? rotated : 1);
    float cos = rotates ? a.cos.get(row, index) : 1, sin = rotates ? a.sign * a.sin.get(row, index) : 0;
    float x = from.get(row, first), y = from.get(row, second);
    to.set(to_row, first, x * cos - y * sin);
    to.set(to_row, second, y * cos + x * sin);
}

// The grid is `[rows, blocks in a row]`, with a thread for each pair of columns of `q`, `k` and then `v`.
KERNEL(rope, Rope, 256) {
    int row = blockIdx.x, pair = blockIdx.y * blockDim.x + threadIdx.x;
    int queries = a.q.columns / 2, keys = a.k.columns / 2;
    if (pair < queries) return rotate_pair(a, a.q, a.q, row, pair, a.cos.columns);
    pair -= queries;
    if (!a.slots) {
        if (pair < keys) rotate_pair(a, a.k, a.k, row, pair, a.cos.columns);
    } else if (pair < keys) {
        rotate_pair(a, a.k, a.cached_keys, a.slots[row], pair, a.cos.columns);
    } else if (pair < 2 * keys) {
        rotate_pair(a, a.v, a.cached_values, a.slots[row], pair - keys, 0);
    }
}
