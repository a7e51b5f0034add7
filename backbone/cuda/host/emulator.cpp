// A process that stands in for a GPU in tests. `src/kernels/cuda/emulator.rs` drives it.
//
// It reads commands from standard input, each a list of 64-bit words that bytes may follow. Its heap is
// the device's memory, so AddressSanitizer sees every access. With any argument, threads and blocks run
// in reverse order.

#include <vector>

#include "shim.h"

#include "../kernels.cu"

enum Command { ALLOCATE, FREE, WRITE, READ, ZERO, LAUNCH, GEMM };

static void receive(void* bytes, size_t size) {
    if (std::fread(bytes, 1, size, stdin) != size) std::_Exit(0);
}

static void send(const void* bytes, size_t size) {
    std::fwrite(bytes, 1, size, stdout);
    std::fflush(stdout);
}

static u64 word() {
    u64 value;
    receive(&value, sizeof value);
    return value;
}

static char* pointer() { return reinterpret_cast<char*>(word()); }

static std::vector<char> bytes() {
    std::vector<char> content(word());
    receive(content.data(), content.size());
    return content;
}

// cuBLAS's matrices are in column-major order.
static Matrix operand(int rows, int columns) {
    char* data = pointer();
    int leading = word(), is_transposed = word(), is_f32 = word();
    if (leading < (is_transposed ? columns : rows)) fail("a leading dimension is too small");
    return {data, rows, columns, is_transposed ? leading : 1, is_transposed ? 1 : leading, is_f32, 0};
}

static void gemm() {
    int m = word(), n = word(), k = word(), accumulates = word();
    Matrix a = operand(m, k), b = operand(k, n), c = operand(m, n);
    if (a.is_f32 != b.is_f32 || a.is_f32 > c.is_f32) fail("cuBLAS has no product of these types");
    for (int row = 0; row < m; row++)
        for (int column = 0; column < n; column++) {
            double sum = accumulates ? c.get(row, column) : 0;
            for (int i = 0; i < k; i++) sum += a.get(row, i) * b.get(i, column);
            c.set(row, column, sum);
        }
}

int main(int count, char**) {
    shim::reversed = count > 1;
    for (;;) {
        u64 command = word();
        if (command == ALLOCATE) {
            size_t size = word();
            // Memory that nothing has written is NaN in both precisions.
            void* address = std::memset(std::malloc(size), 0xff, size);
            send(&address, sizeof address);
        } else if (command == FREE) {
            std::free(pointer());
        } else if (command == WRITE) {
            char* address = pointer();
            std::vector<char> content = bytes();
            std::copy(content.begin(), content.end(), address);
        } else if (command == READ) {
            char* address = pointer();
            std::vector<char> content(address, address + word());
            send(content.data(), content.size());
        } else if (command == ZERO) {
            char* address = pointer();
            std::memset(address, 0, word());
        } else if (command == LAUNCH) {
            Index grid{int(word()), int(word())};
            int threads = word();
            std::vector<char> name = bytes(), arguments = bytes();
            shim::launch({name.begin(), name.end()}, grid, threads, arguments.data(), arguments.size());
        } else if (command == GEMM) {
            gemm();
        }
    }
}
