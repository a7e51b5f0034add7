// Enough of CUDA for a C++ compiler to run the kernels on one CPU thread.
//
// A block's threads are fibers. Each runs until it has to wait, and a warp runs on until it reaches a
// barrier. So a missing barrier lets one warp get far ahead, and the result then depends on `reversed`.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

using std::max;
using std::min;

#define __device__
#define __forceinline__ inline
#define __noinline__
// Blocks run one after another, so they can all use the same memory.
#define __shared__ static

struct Index {
    int x, y;
};
static Index threadIdx, blockIdx, blockDim, gridDim;

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

inline unsigned __float_as_uint(float value) {
    unsigned bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}
#define __expf expf
inline float __fdividef(float x, float y) { return x / y; }
inline float __fmul_rn(float x, float y) { return x * y; }

struct __nv_bfloat16 {
    unsigned short bits;

    __nv_bfloat16() = default;
    // To the nearest, and to the even one of two.
    explicit __nv_bfloat16(float value) {
        unsigned wide = __float_as_uint(value);
        bits = std::isnan(value) ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }
    explicit operator float() const {
        unsigned wide = unsigned(bits) << 16;
        float value;
        std::memcpy(&value, &wide, sizeof value);
        return value;
    }
};

[[noreturn]] inline void fail(const std::string& cause) {
    std::fprintf(stderr, "emulator: %s\n", cause.c_str());
    std::_Exit(1);
}

namespace shim {

constexpr int LANES = 32, MAX_THREADS = 1024, STACK_BYTES = 128 * 1024;

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Fiber {
    void* registers[5];
    bool has_stack;
    State state;
    // What it offers to its warp. Shuffles take turns with the two, as a lane can be one ahead.
    alignas(16) char offered[2][32];
    int shuffles;
};

struct Kernel {
    void (*run)(const void*);
    size_t argument_bytes;
    int max_threads;
};

static std::map<std::string, Kernel> kernels;
static Fiber fibers[MAX_THREADS];
static void* scheduler[5];
static const Kernel* running;
static const void* arguments;
static bool reversed;

// These builtins save three registers and make no system call, and the sanitizer leaves them alone.
// `noipa` keeps callers from assuming that other registers or `threadIdx` survive.
#define SWITCHES __attribute__((noipa, no_sanitize("address", "undefined")))
SWITCHES static void jump(void** registers) { __builtin_longjmp(registers, 1); }

SWITCHES static void wait(State state) {
    fibers[threadIdx.x].state = state;
    if (!__builtin_setjmp(fibers[threadIdx.x].registers)) jump(scheduler);
}

static void fiber_main() {
    for (;;) {
        running->run(arguments);
        wait(DONE);
    }
}

SWITCHES static void resume(int thread) {
    threadIdx.x = thread;
    if (__builtin_setjmp(scheduler)) return;
    if (fibers[thread].has_stack) jump(fibers[thread].registers);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = std::malloc(STACK_BYTES);
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fiber_main, 0);
    fibers[thread].has_stack = true;
    setcontext(&context);
}

static int in_order(int index, int count) { return reversed ? count - 1 - index : index; }

static int count_in(State state, int first, int count) {
    return std::count_if(fibers + first, fibers + first + count, [&](const Fiber& fiber) { return fiber.state == state; });
}

static void run_warp(int first) {
    for (;;) {
        for (int lane = 0; lane < LANES; lane++)
            if (int thread = first + in_order(lane, LANES); fibers[thread].state != DONE) resume(thread);
        int shuffling = count_in(AT_SHUFFLE, first, LANES);
        if (shuffling == 0) return;
        if (shuffling < LANES) fail("only some lanes of a warp reach a shuffle");
    }
}

static void run_block() {
    int threads = blockDim.x, warps = threads / LANES;
    for (int thread = 0; thread < threads; thread++) fibers[thread].state = READY, fibers[thread].shuffles = 0;
    for (;;) {
        for (int warp = 0; warp < warps; warp++) run_warp(in_order(warp, warps) * LANES);
        int waiting = count_in(AT_BARRIER, 0, threads);
        if (waiting == 0) return;
        if (waiting < threads) fail("only some threads of a block reach a barrier");
    }
}

static void launch(const std::string& name, Index grid, int threads, const void* bytes, size_t size) {
    auto found = kernels.find(name);
    if (found == kernels.end()) fail("no kernel is named " + name);
    if (size != found->second.argument_bytes) fail(name + " was given arguments of another size");
    if (threads < 1 || threads % LANES || threads > found->second.max_threads || grid.x < 1 || grid.y < 1 || grid.y > 65535)
        fail(name + " cannot run with this grid or block");
    running = &found->second, arguments = bytes, gridDim = grid, blockDim = {threads, 1};
    for (int block = 0; block < grid.x * grid.y; block++) {
        int index = in_order(block, grid.x * grid.y);
        blockIdx = {index % grid.x, index / grid.x};
        run_block();
    }
}

}  // namespace shim

inline void __syncthreads() { shim::wait(shim::AT_BARRIER); }

template <class T> T shuffle(T value, int source) {
    static_assert(sizeof(T) <= sizeof shim::Fiber::offered[0] && sizeof(T) % 4 == 0);
    int turn = shim::fibers[threadIdx.x].shuffles++ % 2;
    std::memcpy(shim::fibers[threadIdx.x].offered[turn], &value, sizeof value);
    shim::wait(shim::AT_SHUFFLE);
    std::memcpy(&value, shim::fibers[threadIdx.x / shim::LANES * shim::LANES + source].offered[turn], sizeof value);
    return value;
}

#define KERNEL(name, Arguments, threads)                                                                        \
    static void name(const Arguments& a);                                                                       \
    static const auto name##_entry = shim::kernels[#name] = {                                                   \
        [](const void* bytes) { name(*static_cast<const Arguments*>(bytes)); }, sizeof(Arguments), threads};    \
    static void name(const Arguments& a)
