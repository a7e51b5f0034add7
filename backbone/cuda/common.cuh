// Matrices in either precision, and sums over a warp or a block.
#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
// `threads` is the most that a block may have.
#define KERNEL(name, Arguments, threads) \
    extern "C" __global__ void __launch_bounds__(threads, 1) name(const __grid_constant__ Arguments a)

// The `value` that the lane `source` has.
template <class T> __device__ __forceinline__ T shuffle(T value, int source) {
#pragma unroll
    for (int i = 0; i < int(sizeof(T) / sizeof(unsigned)); i++) {
        unsigned* word = reinterpret_cast<unsigned*>(&value) + i;
        *word = __shfl_sync(0xffffffffu, *word, source);
    }
    return value;
}
#endif

#define INLINE __device__ __forceinline__

using bf16 = __nv_bfloat16;
using i64 = long long;
using u64 = unsigned long long;

constexpr int WARP = 32;

INLINE int lane() { return threadIdx.x % WARP; }
INLINE int warp() { return threadIdx.x / WARP; }
INLINE int warps() { return blockDim.x / WARP; }

// A thread moves this many neighbours at once, which in bf16 is the widest load.
constexpr int VECTOR = 8;

template <class T> struct alignas(16) Vector {
    T at[VECTOR];
};
using Floats = Vector<float>;

// nvcc splits the copy of a struct of bf16 into its elements, but not that of a `uint4`.
template <class T> INLINE void copy_vector(void* to, const void* from) {
#pragma unroll
    for (int i = 0; i < int(sizeof(Vector<T>) / sizeof(uint4)); i++)
        static_cast<uint4*>(to)[i] = static_cast<const uint4*>(from)[i];
}

template <class T> INLINE Floats load_vector(const T* address) {
    Vector<T> stored;
    copy_vector<T>(&stored, address);
    Floats values;
#pragma unroll
    for (int i = 0; i < VECTOR; i++) values.at[i] = float(stored.at[i]);
    return values;
}

template <class T> INLINE void store_vector(T* address, const Floats& values) {
    Vector<T> stored;
#pragma unroll
    for (int i = 0; i < VECTOR; i++) stored.at[i] = T(values.at[i]);
    copy_vector<T>(address, &stored);
}

// An argument that may be left out then has no `data`. A stride of 0 repeats a row or a column.
struct Matrix {
    char* data;
    int rows, columns;
    int row_stride, column_stride;
    int is_f32;
    // Whether the columns are neighbours, and every row starts where a `Vector` can.
    int is_aligned;

    template <class T> INLINE T* address(int row, int column) const {
        return reinterpret_cast<T*>(data) + i64(row) * row_stride + i64(column) * column_stride;
    }

    INLINE Matrix column_range(int first, int count) const {
        Matrix part = *this;
        part.data += i64(first) * column_stride * (is_f32 ? sizeof(float) : sizeof(bf16));
        part.columns = count;
        part.is_aligned = is_aligned && first % VECTOR == 0;
        return part;
    }

    INLINE float get(int row, int column) const {
        return is_f32 ? *address<float>(row, column) : float(*address<bf16>(row, column));
    }

    INLINE void set(int row, int column, float value) const {
        if (is_f32) *address<float>(row, column) = value;
        else *address<bf16>(row, column) = bf16(value);
    }

    // `column` is a multiple of `VECTOR`. Past the last column, values are read as 0 and not written.
    INLINE Floats load(int row, int column) const {
        if (is_aligned && column + VECTOR <= columns)
            return is_f32 ? load_vector(address<float>(row, column)) : load_vector(address<bf16>(row, column));
        Floats values;
#pragma unroll
        for (int i = 0; i < VECTOR; i++) values.at[i] = column + i < columns ? get(row, column + i) : 0.0f;
        return values;
    }

    INLINE void store(int row, int column, const Floats& values) const {
        if (is_aligned && column + VECTOR <= columns)
            return is_f32 ? store_vector(address<float>(row, column), values)
                          : store_vector(address<bf16>(row, column), values);
#pragma unroll
        for (int i = 0; i < VECTOR; i++)
            if (column + i < columns) set(row, column + i, values.at[i]);
    }
};

// A block shares a row's vectors between its threads.
#define FOR_VECTORS(column, width) \
    for (int column = threadIdx.x * VECTOR; column < (width); column += blockDim.x * VECTOR)
#define FOR_ELEMENTS(i) _Pragma("unroll") for (int i = 0; i < VECTOR; i++)

struct Add {
    template <class T> INLINE T operator()(T x, T y) const { return x + y; }
};
struct Max {
    INLINE float operator()(float x, float y) const { return fmaxf(x, y); }
};

// Every lane of each group of `lanes` neighbours gets the group's result.
template <class Operation, class T> INLINE T warp_reduce(T value, int lanes = WARP) {
#pragma unroll
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        value = Operation()(value, shuffle(value, lane() ^ distance));
    return value;
}

// Every thread gets the result. The operation leaves `identity` out.
template <class Operation, class T> INLINE T block_reduce(T value, T identity) {
    __shared__ T by_warp[WARP];
    value = warp_reduce<Operation>(value);
    // An earlier call may still be reading.
    __syncthreads();
    if (lane() == 0) by_warp[warp()] = value;
    __syncthreads();
    return warp_reduce<Operation>(lane() < warps() ? by_warp[lane()] : identity);
}

template <class T> INLINE T block_sum(T value) { return block_reduce<Add>(value, T(0)); }
INLINE float block_max(float value) { return block_reduce<Max>(value, -INFINITY); }
