// Copies and simple arithmetic on matrices of any strides, for the steps that have no kernel of their own.
#pragma once
#include "common.cuh"

enum Operation { AFFINE, PLUS, TIMES, TANH };

struct Elementwise {
    Matrix y, first, second;
    int operation;
    float scale, shift;
};

// One thread for each element.
KERNEL(elementwise, Elementwise, 256) {
    i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index >= i64(a.y.rows) * a.y.columns) return;
    int row = index / a.y.columns, column = index % a.y.columns;
    float x = a.first.get(row, column);
    a.y.set(row, column,
            a.operation == AFFINE  ? x * a.scale + a.shift
            : a.operation == PLUS  ? x + a.second.get(row, column)
            : a.operation == TIMES ? x * a.second.get(row, column)
                                   : tanhf(x));
}

struct Copy {
    Matrix to, from;
    float scale;
};
struct Copies {
    const Copy* list;
};

// The grid is `[copies, blocks that share a copy]`.
KERNEL(copy_each, Copies, 256) {
    Copy copy = a.list[blockIdx.x];
    i64 size = i64(copy.to.rows) * copy.to.columns;
    for (i64 index = blockIdx.y * blockDim.x + threadIdx.x; index < size; index += gridDim.y * blockDim.x) {
        int row = index / copy.to.columns, column = index % copy.to.columns;
        copy.to.set(row, column, copy.from.get(row, column) * copy.scale);
    }
}

struct RowSums {
    Matrix y, x;
};

// One block for each row.
KERNEL(row_sums, RowSums, 256) {
    float sum = 0;
    for (int column = threadIdx.x; column < a.x.columns; column += blockDim.x) sum += a.x.get(blockIdx.x, column);
    sum = block_sum(sum);
    if (threadIdx.x == 0) a.y.set(blockIdx.x, 0, sum);
}

struct SelectRows {
    Matrix y, x;
    const int* rows;
};

// One block for each row of `y`.
KERNEL(select_rows, SelectRows, 1024) {
    FOR_VECTORS(column, a.y.columns) a.y.store(blockIdx.x, column, a.x.load(a.rows[blockIdx.x], column));
}

// Row `targets[i]` of `y` gains the rows `sources[starts[i]..starts[i + 1]]` of `x`.
struct AddRows {
    Matrix y, x;
    const int *targets, *starts, *sources;
};

// One block for each target.
KERNEL(add_rows, AddRows, 1024) {
    int target = a.targets[blockIdx.x];
    FOR_VECTORS(column, a.y.columns) {
        Floats sum = a.y.load(target, column);
        for (int source = a.starts[blockIdx.x]; source < a.starts[blockIdx.x + 1]; source++) {
            Floats x = a.x.load(a.sources[source], column);
            FOR_ELEMENTS(i) sum.at[i] += x.at[i];
        }
        a.y.store(target, column, sum);
    }
}
