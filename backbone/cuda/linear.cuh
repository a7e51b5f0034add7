// Everything in a linear module except the product with its weights, which cuBLAS then adds.
#pragma once
#include "rowwise.cuh"

constexpr int MAX_SEGMENTS = 16;
constexpr int MAX_RANK = 256;

// Rows that use one adapter. `down` is `[rank, inputs]` and `up` is `[rank, outputs]`, in the
// precision of products.
struct Segment {
    const void *down, *up;
    int begin, end, rank;
    // Where several projections are stacked, `up` is 0 outside three blocks on its diagonal. The
    // second and the third start here.
    int block_ranks[2], block_columns[2];
};

enum InputKind { PLAIN, NORMED, ACTIVATED };

struct PrepareLinear {
    // The input is `x`, its norm with the weight `second`, or `activation(x) * second`.
    Matrix x, second;
    int kind;
    float eps;
    Activation activation;
    // Gets the input in the precision of products, unless it is `x` itself.
    Matrix input;
    // Gets `addend + bias + hidden up`, where `hidden` gets `input downᵀ`.
    Matrix y, addend, bias, hidden;
    int first_row, segment_count;
    Segment segments[MAX_SEGMENTS];
};

INLINE void write_input(const PrepareLinear& a, int row) {
    int width = a.kind == NORMED ? a.second.columns : a.x.columns;
    Matrix x = a.x.column_range(blockIdx.y * width, width), input = a.input.column_range(blockIdx.y * width, width);
    float scale = a.kind == NORMED ? inverse_rms(x, row, a.eps) : 1;
    FOR_VECTORS(column, width) {
        Floats values = x.load(row, column);
        if (a.kind == NORMED) {
            Floats weights = a.second.load(0, column);
            FOR_ELEMENTS(i) values.at[i] *= scale * weights.at[i];
        } else if (a.kind == ACTIVATED) {
            Floats up = a.second.load(row, column);
            FOR_ELEMENTS(i) values.at[i] *= a.activation.sigmoid(values.at[i]) * up.at[i];
        }
        input.store(row, column, values);
    }
}

// Leaves the row's `input downᵀ` in `hidden`, which is shared memory. If there are more warps than
// ranks, several share a dot product.
template <class T> INLINE void project_down(const PrepareLinear& a, const Segment& segment, int row, float* hidden) {
    __shared__ float partial[MAX_RANK];
    int width = a.input.columns, pieces = max(1, warps() / segment.rank);
    const T* input = a.input.address<T>(row, 0);
    // The block has just written the input.
    __syncthreads();
    for (int task = warp(); task < segment.rank * pieces; task += warps()) {
        const T* down = static_cast<const T*>(segment.down) + i64(task / pieces) * width;
        float sum = 0;
#pragma unroll 4
        for (int column = (task % pieces * WARP + lane()) * VECTOR; column < width; column += pieces * WARP * VECTOR) {
            Floats x = load_vector(input + column), weights = load_vector(down + column);
            FOR_ELEMENTS(i) sum += x.at[i] * weights.at[i];
        }
        sum = warp_reduce<Add>(sum);
        if (lane() == 0) partial[task] = sum;
    }
    __syncthreads();
    for (int rank = threadIdx.x; rank < segment.rank; rank += blockDim.x) {
        float sum = 0;
        for (int piece = 0; piece < pieces; piece++) sum += partial[rank * pieces + piece];
        // It is rounded as it is where cuBLAS computes the term.
        hidden[rank] = float(T(sum));
        a.hidden.set(row, rank, sum);
    }
    __syncthreads();
}

template <class T> INLINE void add_up(const Segment& segment, const float* hidden, int width, int column, Floats& y) {
    const int *ranks = segment.block_ranks, *columns = segment.block_columns;
    int last = column + VECTOR - 1;
    int begin = column < columns[0] ? 0 : column < columns[1] ? ranks[0] : ranks[1];
    int end = last < columns[0] ? ranks[0] : last < columns[1] ? ranks[1] : segment.rank;
#pragma unroll 8
    for (int rank = begin; rank < end; rank++) {
        Floats up = load_vector(static_cast<const T*>(segment.up) + i64(rank) * width + column);
        FOR_ELEMENTS(i) y.at[i] += hidden[rank] * up.at[i];
    }
}

template <class T> INLINE void prepare_row(const PrepareLinear& a) {
    __shared__ float hidden[MAX_RANK];
    int row = a.first_row + blockIdx.x;
    if (a.input.data != a.x.data) write_input(a, row);
    if (!a.y.data) return;

    int index = 0;
    while (index < a.segment_count && a.segments[index].end <= row) index++;
    bool has_lora = index < a.segment_count && a.segments[index].begin <= row;
    if (has_lora) project_down<T>(a, a.segments[index], row, hidden);
    FOR_VECTORS(column, a.y.columns) {
        Floats y = a.addend.data ? a.addend.load(row, column) : Floats{};
        if (a.bias.data) {
            Floats bias = a.bias.load(0, column);
            FOR_ELEMENTS(i) y.at[i] += bias.at[i];
        }
        if (has_lora) add_up<T>(a.segments[index], hidden, a.y.columns, column, y);
        a.y.store(row, column, y);
    }
}

// The grid is `[rows, parts of a row that are normalised on their own]`. With segments, both widths
// are multiples of `VECTOR` and the input is aligned.
KERNEL(prepare_linear_bf16, PrepareLinear, 1024) { prepare_row<bf16>(a); }
KERNEL(prepare_linear_f32, PrepareLinear, 1024) { prepare_row<float>(a); }
