// From rows of f32 logits to tokens, and from the loss back to the logits. A block takes one row.
#pragma once
#include "common.cuh"

enum Support { ALL, ALL_EXCEPT, ONLY };

struct Distribution {
    float temperature;
    int support;
    // The tokens that `support` speaks of, in ascending order, and the row's draws.
    int tokens_begin, tokens_end, draws_begin, draws_end;
};

enum DrawKind { GIVEN, GREEDY, RANDOM, TRUNCATED };

struct alignas(8) Draw {
    // From 0 to 1, along the probabilities laid end to end.
    double point;
    int kind, token, top_k;
    float top_p;
    // Where among the results a truncated draw writes a bit for each token that it could take.
    int candidates;
};

struct Drawn {
    int token;
    float logprob, entropy;
};

// All that is needed besides the logits to know a row's distribution.
struct Softmax {
    float highest, inverse_temperature, log_sum, entropy;

    INLINE float logprob(float logit) const { return (logit - highest) * inverse_temperature - log_sum; }
};

#define FOR_TOKENS(token, count) _Pragma("unroll 8") for (int token = threadIdx.x; token < (count); token += blockDim.x)

INLINE bool contains(const int* begin, const int* end, int token) {
    while (end - begin > 1) {
        const int* middle = begin + (end - begin) / 2;
        (*middle <= token ? begin : end) = middle;
    }
    return begin < end && *begin == token;
}

// The tokens from some rank up. Their order is by probability, and then by lowest id.
struct Candidates {
    const float* logits;
    int vocabulary;
    Softmax softmax;
    u64 lowest_key;

    INLINE float probability(int token) const {
        float value = __expf(softmax.logprob(logits[token]));
        return (u64(__float_as_uint(value)) << 32 | ~unsigned(token)) >= lowest_key ? value : 0;
    }

    // Their number, and their total probability.
    INLINE void measure(float& count, float& mass) const {
        count = mass = 0;
        FOR_TOKENS(token, vocabulary) {
            float value = probability(token);
            count += value > 0;
            mass += value;
        }
        count = block_sum(count);
        mass = block_sum(mass);
    }

    // Keeps the fewest that have this number and this probability. A bisection needs no sorting, and it
    // can stop when one token lies between its bounds.
    INLINE void narrow(float least_count, float least_mass) {
        Candidates trial = *this;
        u64 key = 0;
        float enough = vocabulary, too_few = 0, count, mass;
        // No probability has a higher bit than 1.0 has.
        for (u64 bit = u64(1) << 61; bit > 0 && enough - too_few > 1; bit /= 2) {
            trial.lowest_key = key | bit;
            trial.measure(count, mass);
            bool suffices = count >= least_count && mass >= least_mass;
            (suffices ? enough : too_few) = count;
            if (suffices) key |= bit;
        }
        lowest_key = max(lowest_key, key);
    }

    // Each round cuts a range of tokens into a part for each warp, and goes on in the part where the
    // point lies. A token of probability 0 is never picked.
    INLINE int pick(double point) const {
        __shared__ float masses[WARP];
        __shared__ int chosen;
        int begin = 0, end = vocabulary;
        while (end - begin > 1) {
            int part = (end - begin + warps() - 1) / warps(), last = min(end, begin + (warp() + 1) * part);
            float mass = 0;
#pragma unroll 8
            for (int token = begin + warp() * part + lane(); token < last; token += WARP) mass += probability(token);
            mass = warp_reduce<Add>(mass);
            if (lane() == 0) masses[warp()] = mass;
            __syncthreads();
            if (threadIdx.x == 0) {
                double total = 0;
                for (int i = 0; i < warps(); i++) total += masses[i];
                double remaining = point * total, within = 0;
                int found = 0;
                for (int i = 0; i < warps() && remaining >= 0; i++) {
                    if (masses[i] > 0) found = i, within = remaining;
                    remaining -= masses[i];
                }
                point = fmin(1.0, within / masses[found]);
                chosen = found;
            }
            __syncthreads();
            begin += chosen * part;
            end = min(end, begin + part);
        }
        return begin;
    }
};

struct DrawTokens {
    // Tokens outside a row's support are set to minus infinity.
    Matrix logits;
    const Distribution* distributions;
    const Draw* draws;
    const int* tokens;
    Softmax* softmaxes;
    // A `Drawn` for each draw, and then the candidates.
    unsigned* results;
};

INLINE Softmax softmax_of(const DrawTokens& a, const Distribution& distribution, float* logits) {
    int vocabulary = a.logits.columns;
    const int *begin = a.tokens + distribution.tokens_begin, *end = a.tokens + distribution.tokens_end;
    if (distribution.support == ALL_EXCEPT) FOR_TOKENS(index, end - begin) logits[begin[index]] = -INFINITY;
    if (distribution.support == ONLY) FOR_TOKENS(token, vocabulary) if (!contains(begin, end, token)) logits[token] = -INFINITY;
    __syncthreads();

    float highest = -INFINITY, sum = 0, weighted = 0;
    FOR_TOKENS(token, vocabulary) highest = fmaxf(highest, logits[token]);
    Softmax softmax{block_max(highest), 1 / distribution.temperature, 0, 0};
    FOR_TOKENS(token, vocabulary) {
        float shifted = softmax.logprob(logits[token]), weight = __expf(shifted);
        sum += weight;
        weighted += weight > 0 ? weight * shifted : 0;
    }
    sum = block_sum(sum);
    softmax.log_sum = logf(sum);
    softmax.entropy = softmax.log_sum - block_sum(weighted) / sum;
    return softmax;
}

INLINE Drawn draw_truncated(const DrawTokens& a, const Draw& draw, Candidates candidates) {
    float count, mass, entropy = 0;
    if (draw.top_k < candidates.vocabulary) candidates.narrow(draw.top_k, 0);
    candidates.measure(count, mass);
    if (draw.top_p < 1) {
        candidates.narrow(1, draw.top_p * mass);
        candidates.measure(count, mass);
    }
    for (int first = threadIdx.x * 32; first < candidates.vocabulary; first += blockDim.x * 32) {
        unsigned bits = 0;
        for (int bit = 0; bit < min(32, candidates.vocabulary - first); bit++) {
            float probability = candidates.probability(first + bit) / mass;
            if (probability > 0) bits |= 1u << bit, entropy -= probability * logf(probability);
        }
        a.results[draw.candidates + first / 32] = bits;
    }
    int token = candidates.pick(draw.point);
    return {token, logf(candidates.probability(token) / mass), block_sum(entropy)};
}

// A block needs at least two warps. If the logits are not numbers, neither is a draw's log-probability.
KERNEL(draw_tokens, DrawTokens, 1024) {
    Distribution distribution = a.distributions[blockIdx.x];
    float* logits = a.logits.address<float>(blockIdx.x, 0);
    Softmax softmax = softmax_of(a, distribution, logits);
    if (threadIdx.x == 0) a.softmaxes[blockIdx.x] = softmax;
    Candidates all{logits, a.logits.columns, softmax, 0};

    for (int index = distribution.draws_begin; index < distribution.draws_end; index++) {
        Draw draw = a.draws[index];
        Drawn drawn{draw.token, 0, softmax.entropy};
        if (draw.kind == GREEDY) {
            float negated = 1 - all.vocabulary;
            FOR_TOKENS(token, all.vocabulary) if (logits[token] == softmax.highest) negated = fmaxf(negated, -token);
            drawn.token = -block_max(negated);
        } else if (draw.kind == RANDOM) {
            drawn.token = all.pick(draw.point);
        }
        if (draw.kind == TRUNCATED) drawn = draw_truncated(a, draw, all);
        else drawn.logprob = softmax.logprob(logits[drawn.token]);
        if (threadIdx.x == 0) reinterpret_cast<Drawn*>(a.results)[index] = drawn;
    }
}

struct RowLoss {
    // The sums over the row's terms.
    float logprob_weight, entropy_weight;
    int targets_begin, targets_end;
};

// A row names a token at most once.
struct Target {
    int token;
    float weight;
};

struct LogitsBackward {
    Matrix dlogits, logits;
    const Softmax* softmaxes;
    const RowLoss* losses;
    const Target* targets;
};

// The part of the gradient that every token has.
INLINE float dense_gradient(const Softmax& softmax, const RowLoss& loss, float logit) {
    float logprob = softmax.logprob(logit), probability = __expf(logprob);
    return probability == 0 ? 0 : probability * (loss.entropy_weight * (logprob + softmax.entropy) - loss.logprob_weight);
}

KERNEL(logits_backward, LogitsBackward, 1024) {
    int row = blockIdx.x;
    Softmax softmax = a.softmaxes[row];
    RowLoss loss = a.losses[row];
    FOR_VECTORS(column, a.logits.columns) {
        Floats values = a.logits.load(row, column);
        FOR_ELEMENTS(i) values.at[i] = dense_gradient(softmax, loss, values.at[i]);
        a.dlogits.store(row, column, values);
    }
    __syncthreads();
    // The two parts nearly cancel for a likely token, so they are added before they are rounded.
    for (int index = loss.targets_begin + threadIdx.x; index < loss.targets_end; index += blockDim.x) {
        Target target = a.targets[index];
        a.dlogits.set(row, target.token, dense_gradient(softmax, loss, a.logits.get(row, target.token)) + target.weight);
    }
}
