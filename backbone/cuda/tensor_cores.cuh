// Products of tiles of 16 vectors, which a warp holds in its registers.
//
// A lane is `4 * quad + place`. It holds a quarter of the vectors `quad` and `quad + 8`. A dot product
// does not depend on the order of the dimensions, so a lane takes 8 neighbouring ones, which it can load
// at once from any address. Tiles therefore need no shared memory, and their vectors need not be adjacent.
#pragma once
#include "common.cuh"

constexpr int TILE = 16;

INLINE int quad() { return lane() / 4; }
INLINE int place() { return lane() % 4; }

// Two neighbours in a row of an 8 x 8 matrix: row `quad`, from column `2 * place`.
template <class T> struct alignas(2 * sizeof(T)) Pair {
    T x, y;
};

#ifdef __CUDACC__
INLINE unsigned bits(Pair<bf16> pair) { return *reinterpret_cast<unsigned*>(&pair); }

// `c += a b`, in the layout of PTX's `mma.m16n8k16`. Older GPUs run the f32 kernels instead.
INLINE void multiply_add(float (&c)[4], const Pair<bf16> (&a)[4], Pair<bf16> b0, Pair<bf16> b1) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(bits(a[0])), "r"(bits(a[1])), "r"(bits(a[2])), "r"(bits(a[3])), "r"(bits(b0)), "r"(bits(b1)));
#else
    __trap();
#endif
}

INLINE Pair<bf16> transpose(Pair<bf16> pair) {
    unsigned result;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(bits(pair)));
    return *reinterpret_cast<Pair<bf16>*>(&result);
}
#endif

// The same two without tensor cores, for any type. The emulator runs these for bf16 too.
template <class T> struct Operands {
    Pair<T> at[4];
};
struct Sums {
    float at[4];
};

template <class T> __device__ __noinline__ Sums product_by_shuffles(Operands<T> a, Pair<T> b0, Pair<T> b1) {
    Sums c{};
    for (int k = 0; k < 4; k++) {
        Operands<T> rows = shuffle(a, 4 * quad() + k);
        for (int n = 0; n < 2; n++) {
            Pair<Pair<T>> column = shuffle(Pair<Pair<T>>{b0, b1}, 4 * (2 * place() + n) + k);
            for (int m = 0; m < 2; m++)
                c.at[2 * m + n] += float(rows.at[m].x) * float(column.x.x) + float(rows.at[m].y) * float(column.x.y) +
                                   float(rows.at[m + 2].x) * float(column.y.x) + float(rows.at[m + 2].y) * float(column.y.y);
        }
    }
    return c;
}

template <class T> INLINE void multiply_add(float (&c)[4], const Pair<T> (&a)[4], Pair<T> b0, Pair<T> b1) {
    Sums product = product_by_shuffles<T>({{a[0], a[1], a[2], a[3]}}, b0, b1);
#pragma unroll
    for (int i = 0; i < 4; i++) c[i] += product.at[i];
}

template <class T> INLINE Pair<T> transpose(Pair<T> pair) {
    Pair<T> upper = shuffle(pair, 8 * place() + quad() / 2), lower = shuffle(pair, 8 * place() + 4 + quad() / 2);
    return quad() % 2 ? Pair<T>{upper.y, lower.y} : Pair<T>{upper.x, lower.x};
}

// The dimensions that the four lanes of a quad hold with one `Vector` each.
constexpr int SPAN = 4 * VECTOR;

#define FOR_HALVES(half) _Pragma("unroll") for (int half = 0; half < 2; half++)
#define FOR_SPANS(span) _Pragma("unroll") for (int span = 0; span < D / SPAN; span++)
#define FOR_FOUR(i) _Pragma("unroll") for (int i = 0; i < 4; i++)

template <class T> struct alignas(16) Pairs {
    Pair<T> at[4];
};

// 16 vectors of `D` dimensions.
template <class T, int D> struct Tile {
    Pairs<T> at[2][D / SPAN];

    // Reads the lane's share of its vector in one half of the tile. Dimensions past `width`, which is
    // even, are 0.
    INLINE void load(int half, const T* vector, int width, bool is_aligned) {
        FOR_SPANS(span) {
            int first = span * SPAN + place() * VECTOR;
            const Pair<T>* pairs = reinterpret_cast<const Pair<T>*>(vector + first);
            at[half][span] = {};
            if (!is_aligned) {
                FOR_FOUR(i) if (first + 2 * i < width) at[half][span].at[i] = pairs[i];
            } else if (first < width) {
                copy_vector<T>(&at[half][span], pairs);
            }
        }
    }
};

// A number for each vector of one tile, the *owner*, with each of another. `at[half][i]` is for the owner
// `quad + 8 * (i / 2)` and the other `8 * half + 2 * place + i % 2`.
struct Square {
    float at[2][4];
};

template <class T, int D> INLINE Square dot_products(const Tile<T, D>& owners, const Tile<T, D>& others) {
    Square products{};
    FOR_SPANS(span) FOR_HALVES(step) {
        const Pair<T>*upper = owners.at[0][span].at + 2 * step, *lower = owners.at[1][span].at + 2 * step;
        Pair<T> rows[4] = {upper[0], lower[0], upper[1], lower[1]};
        FOR_HALVES(half)
        multiply_add(products.at[half], rows, others.at[half][span].at[2 * step], others.at[half][span].at[2 * step + 1]);
    }
    return products;
}

// A sum of vectors for each owner. `at[span][pair][i]` is for the owner `quad + 8 * (i / 2)`, and for
// the dimension that a `Tile` has at `[span].at[pair]` and then `i % 2`.
template <int D> struct WeightedSums {
    float at[D / SPAN][4][4];

    template <class T> INLINE void add(const Square& weights, const Tile<T, D>& others) {
        Pair<T> rows[4];
        FOR_FOUR(i) rows[i] = {T(weights.at[i / 2][i % 2 * 2]), T(weights.at[i / 2][i % 2 * 2 + 1])};
        FOR_SPANS(span) FOR_FOUR(pair)
        multiply_add(at[span][pair], rows, transpose(others.at[0][span].at[pair]), transpose(others.at[1][span].at[pair]));
    }

    INLINE void scale(const float (&factors)[2]) {
        FOR_SPANS(span) FOR_FOUR(pair) FOR_FOUR(i) at[span][pair][i] *= factors[i / 2];
    }

    // Leaves the total of the block's warps in the first.
    INLINE void add_warps() {
        __shared__ float passed[D / SPAN][4][4][WARP];
        for (int sender = warps() - 1; sender > 0; sender--) {
            if (warp() == sender) FOR_SPANS(span) FOR_FOUR(pair) FOR_FOUR(i) passed[span][pair][i][lane()] = at[span][pair][i];
            __syncthreads();
            if (warp() == sender - 1) FOR_SPANS(span) FOR_FOUR(pair) FOR_FOUR(i) at[span][pair][i] += passed[span][pair][i][lane()];
        }
    }

    // `vector` is a matrix of one head.
    INLINE void store(int half, const Matrix& vector, int row) const {
        FOR_SPANS(span) {
            Floats values;
            FOR_ELEMENTS(i) values.at[i] = at[span][i / 2][2 * half + i % 2];
            vector.store(row, span * SPAN + place() * VECTOR, values);
        }
    }
};
