// FlashAttention-2 over a tree of tokens, with keys and values in any slots of the KV cache.
//
// A *query* is one head of one row. Those that share a key head are numbered `row * group + head`. A
// block takes a tile of queries and one key head, and goes through a list of every slot that any of them
// sees. So a prefix is read once for the tile. The block's warps take turns with the list.
#pragma once
#include "tensor_cores.cuh"

struct alignas(8) Entry {
    // A slot in the list of a tile of queries, and a row in that of a tile of slots.
    int index;
    // A bit for each row or slot of the tile that is paired with it.
    unsigned mask;
};

struct Attention {
    Matrix q, k, v, y, dy, dq, dk, dv;
    // Each `[key heads, queries]`: the logarithm of the softmax's sum, and `dy · y`.
    Matrix log_sums, deltas;
    // Tile `i` has the entries `starts[i]..starts[i + 1]`.
    const int* starts;
    const Entry* entries;
    int head_dim, group, tile_queries;
    // A cap of 0 is none.
    float scale, cap;
};

// Stands for minus infinity, which would give NaN when a tile's first slots are all masked.
constexpr float LOWEST = -1e30f;

// `index` numbers the heads of `x` that go with the block's key head.
template <class T, int D> INLINE void load_head(Tile<T, D>& tile, int half, const Attention& a, const Matrix& x, int index, int group) {
    const T* vector = x.address<T>(index / group, (blockIdx.y * group + index % group) * a.head_dim);
    tile.load(half, vector, a.head_dim, x.is_aligned && a.head_dim % VECTOR == 0);
}

template <int D> INLINE void store_head(const WeightedSums<D>& sums, int half, const Attention& a, const Matrix& x, int index, int group) {
    sums.store(half, x.column_range((blockIdx.y * group + index % group) * a.head_dim, a.head_dim), index / group);
}

// The queries or slots that a block computes for. Past the tile's end, the last one is repeated.
struct Owners {
    int index[2], bit[2];
    bool exists[2];

    INLINE Owners(int tile_size, int count, int group) {
        int first = blockIdx.x * tile_size, last = min(first + tile_size, count) - 1;
        FOR_HALVES(half) {
            exists[half] = first + quad() + 8 * half <= last;
            index[half] = min(first + quad() + 8 * half, last);
            bit[half] = index[half] / group - first / group;
        }
    }
};

// Steps through a warp's share of the tile's list. An entry stands for `group` heads.
struct Others {
    const Entry* entries;
    int group, count, position;
    // A lane holds the entry `lane % 16` of a step. The next is loaded early, to hide its latency.
    Entry current, upcoming;

    INLINE Others(const Attention& a, int group) : entries(a.entries + a.starts[blockIdx.x]), group(group) {
        count = (a.starts[blockIdx.x + 1] - a.starts[blockIdx.x]) * group;
        position = warp() * TILE;
        fetch();
    }

    INLINE void fetch() {
        if (position >= count) return;
        int own = position + lane() % TILE, valid = min(own, count - 1);
        Entry entry = entries[valid / group];
        upcoming = {entry.index * group + valid % group, own < count ? entry.mask : 0};
    }

    INLINE bool next() {
        if (position >= count) return false;
        current = upcoming;
        position += warps() * TILE;
        fetch();
        return true;
    }

    // The lane's vector in a half of a `Tile`.
    INLINE int in_tile(int half) const { return shuffle(current.index, 8 * half + quad()); }
    // The lane's other in a half of a `Square`.
    INLINE Entry in_square(int half, int column) const { return shuffle(current, 8 * half + 2 * place() + column); }
};

// A score, and its derivative by the dot product.
struct Score {
    float value, slope;

    INLINE Score(const Attention& a, float product) : value(product * a.scale), slope(a.scale) {
        if (a.cap == 0) return;
        float squashed = tanhf(value / a.cap);
        value = squashed * a.cap;
        slope *= 1 - squashed * squashed;
    }
};

constexpr int MAX_WARPS = 8;

// Gives each lane the result over all the block's warps for its two owners.
template <class Operation> INLINE void reduce_warps(float (&values)[2]) {
    __shared__ float by_warp[MAX_WARPS][TILE];
    if (place() == 0) FOR_HALVES(half) by_warp[warp()][quad() + 8 * half] = values[half];
    __syncthreads();
    FOR_HALVES(half) {
        values[half] = by_warp[0][quad() + 8 * half];
        for (int other = 1; other < warps(); other++) values[half] = Operation()(values[half], by_warp[other][quad() + 8 * half]);
    }
}

template <class T, int D> INLINE void forward(const Attention& a) {
    Owners queries(a.tile_queries, a.q.rows * a.group, a.group);
    Tile<T, D> q, k, v;
    FOR_HALVES(half) load_head(q, half, a, a.q, queries.index[half], a.group);
    WeightedSums<D> y{};
    float highest[2] = {LOWEST, LOWEST}, sums[2] = {}, factors[2];
    for (Others slots(a, 1); slots.next();) {
        FOR_HALVES(half) {
            int slot = slots.in_tile(half);
            load_head(k, half, a, a.k, slot, 1);
            load_head(v, half, a, a.v, slot, 1);
        }
        Square weights = dot_products(q, k);
        float raised[2] = {highest[0], highest[1]};
        FOR_HALVES(half) FOR_HALVES(column) {
            unsigned mask = slots.in_square(half, column).mask;
            FOR_HALVES(owner) {
                float& score = weights.at[half][2 * owner + column];
                score = mask >> queries.bit[owner] & 1 ? Score(a, score).value : -INFINITY;
                raised[owner] = fmaxf(raised[owner], score);
            }
        }
        FOR_HALVES(owner) {
            raised[owner] = warp_reduce<Max>(raised[owner], 4);
            factors[owner] = __expf(highest[owner] - raised[owner]);
            highest[owner] = raised[owner];
            sums[owner] *= factors[owner];
        }
        FOR_HALVES(half) FOR_FOUR(i) {
            weights.at[half][i] = __expf(weights.at[half][i] - highest[i / 2]);
            sums[i / 2] += weights.at[half][i];
        }
        y.scale(factors);
        y.add(weights, v);
    }

    float overall[2] = {highest[0], highest[1]};
    reduce_warps<Max>(overall);
    FOR_HALVES(owner) {
        factors[owner] = __expf(highest[owner] - overall[owner]);
        sums[owner] = warp_reduce<Add>(sums[owner], 4) * factors[owner];
    }
    reduce_warps<Add>(sums);
    FOR_HALVES(owner) factors[owner] /= sums[owner];
    y.scale(factors);
    y.add_warps();
    FOR_HALVES(half) if (warp() == 0 && queries.exists[half]) {
        store_head(y, half, a, a.y, queries.index[half], a.group);
        if (place() == 0) a.log_sums.set(blockIdx.y, queries.index[half], overall[half] + logf(sums[half]));
    }
}

// Turns a dot product into its attention weight, and the gradient of that weight into the product's.
INLINE void softmax_backward(const Attention& a, bool is_visible, float log_sum, float delta, float& product, float& gradient) {
    Score score(a, product);
    product = is_visible ? __expf(score.value - log_sum) : 0;
    gradient = product * (gradient - delta) * score.slope;
}

// Writes `dq` and `deltas`.
template <class T, int D> INLINE void queries_backward(const Attention& a) {
    Owners queries(a.tile_queries, a.q.rows * a.group, a.group);
    Tile<T, D> q, dy, k, v;
    float log_sums[2], deltas[2] = {};
    FOR_HALVES(half) {
        Tile<T, D>& y = v;
        load_head(q, half, a, a.q, queries.index[half], a.group);
        load_head(dy, half, a, a.dy, queries.index[half], a.group);
        load_head(y, half, a, a.y, queries.index[half], a.group);
        FOR_SPANS(span) FOR_FOUR(i) {
            Pair<T> first = dy.at[half][span].at[i], second = y.at[half][span].at[i];
            deltas[half] += float(first.x) * float(second.x) + float(first.y) * float(second.y);
        }
        deltas[half] = warp_reduce<Add>(deltas[half], 4);
        log_sums[half] = a.log_sums.get(blockIdx.y, queries.index[half]);
    }
    WeightedSums<D> dq{};
    for (Others slots(a, 1); slots.next();) {
        FOR_HALVES(half) {
            int slot = slots.in_tile(half);
            load_head(k, half, a, a.k, slot, 1);
            load_head(v, half, a, a.v, slot, 1);
        }
        Square weights = dot_products(q, k), gradients = dot_products(dy, v);
        FOR_HALVES(half) FOR_HALVES(column) {
            unsigned mask = slots.in_square(half, column).mask;
            FOR_HALVES(owner)
            softmax_backward(a, mask >> queries.bit[owner] & 1, log_sums[owner], deltas[owner],
                             weights.at[half][2 * owner + column], gradients.at[half][2 * owner + column]);
        }
        dq.add(gradients, k);
    }
    dq.add_warps();
    FOR_HALVES(half) if (warp() == 0 && queries.exists[half]) {
        store_head(dq, half, a, a.dq, queries.index[half], a.group);
        if (place() == 0) a.deltas.set(blockIdx.y, queries.index[half], deltas[half]);
    }
}

// Writes `dk` and `dv`. Here a block takes a tile of slots, and lists the rows that see any of them.
template <class T, int D> INLINE void keys_backward(const Attention& a) {
    Owners slots(TILE, a.k.rows, 1);
    Tile<T, D> k, v, q, dy;
    FOR_HALVES(half) {
        load_head(k, half, a, a.k, slots.index[half], 1);
        load_head(v, half, a, a.v, slots.index[half], 1);
    }
    const float *log_sums = a.log_sums.address<float>(blockIdx.y, 0), *deltas = a.deltas.address<float>(blockIdx.y, 0);
    WeightedSums<D> dk{}, dv{};
    for (Others queries(a, a.group); queries.next();) {
        FOR_HALVES(half) {
            int query = queries.in_tile(half);
            load_head(q, half, a, a.q, query, a.group);
            load_head(dy, half, a, a.dy, query, a.group);
        }
        Square weights = dot_products(k, q), gradients = dot_products(v, dy);
        FOR_HALVES(half) FOR_HALVES(column) {
            Entry query = queries.in_square(half, column);
            FOR_HALVES(owner)
            softmax_backward(a, query.mask >> slots.bit[owner] & 1, log_sums[query.index], deltas[query.index],
                             weights.at[half][2 * owner + column], gradients.at[half][2 * owner + column]);
        }
        dv.add(weights, dy);
        dk.add(gradients, q);
    }
    dk.add_warps();
    // Both sums pass through the same shared memory.
    __syncthreads();
    dv.add_warps();
    FOR_HALVES(half) if (warp() == 0 && slots.exists[half]) {
        store_head(dk, half, a, a.dk, slots.index[half], 1);
        store_head(dv, half, a, a.dv, slots.index[half], 1);
    }
}

// The grid is `[tiles, key heads]`. A head may be narrower than `D`.
#define ATTENTION_KERNELS(T, suffix, D)                                                                \
    KERNEL(attention_##suffix##_##D, Attention, MAX_WARPS * WARP) { forward<T, D>(a); }                \
    KERNEL(attention_dq_##suffix##_##D, Attention, MAX_WARPS * WARP) { queries_backward<T, D>(a); }    \
    KERNEL(attention_dkv_##suffix##_##D, Attention, MAX_WARPS * WARP) { keys_backward<T, D>(a); }

ATTENTION_KERNELS(bf16, bf16, 64)
ATTENTION_KERNELS(bf16, bf16, 128)
ATTENTION_KERNELS(bf16, bf16, 256)
ATTENTION_KERNELS(float, f32, 64)
ATTENTION_KERNELS(float, f32, 128)
ATTENTION_KERNELS(float, f32, 256)
