// Kernels that print, fail an assertion, or loop. Each ends by itself.

#include <cassert>
#include <cstdio>

// Only what CUDA's manual lists.
extern "C" __global__ void conversions(int seven) {
    printf("%d|%5i|%-4x|%#o|%u|%X|%hd|%c|%%\n", -seven, seven, 255u, 8u, ~0u, 0xabcu, seven, 'q');
    printf("%d|%lld|%d|%lu|%llx\n", seven, -(1ll << 40), seven, 1ul << 63, 0x123456789abull);
    printf("%d|%.2f|%+08.3f|%e|%G|%a\n", seven, 2.5f, 3.14159, 1e10, 1e-10, 0.5);
    printf("%s|%6s|%.3s|%s|100%% d\n", "one", "two", "threefold", "");
    printf("plain\n");
}

__constant__ char constant_text[] = "constant";

// `format` takes five strings, the first of them with `%.*s`.
extern "C" __global__ void strings(const char *format, const char *unended, int length, int *results) {
    __shared__ char shared_text[4];
    char local_text[8];
    for (int index = 0; index < length; index++) {
        shared_text[index] = unended[index] + 1;
        local_text[index] = unended[index] + 2;
    }
    shared_text[length] = local_text[length] = 0;
    const char *nothing = length ? nullptr : format;
    results[0] = printf(format, length, unended, shared_text, local_text, constant_text, nothing);
    results[1] = printf(nothing, length);
}

extern "C" __global__ void count_aloud(unsigned first, unsigned lines, const char *padding) {
    unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    for (unsigned line = first; line < first + lines; line++) printf("%u %u %s\n", thread, line, padding);
}

static __device__ bool is_chosen() {
    return blockIdx.x == 2 && blockIdx.y == 1 && threadIdx.x == 5 && threadIdx.y == 3 && threadIdx.z == 1;
}

extern "C" __global__ void assert_small(unsigned *out, unsigned number) {
    assert(out != nullptr);
    if (is_chosen()) {
#line 500
        assert(number < 10);
        *out = number;
    }
    __syncthreads();
}

extern "C" __global__ void last_words() {
    if (is_chosen()) {
        printf("farewell\n");
        __trap();
    }
}

// A loop that runs `count` times, and so goes back to its start one time fewer.
#define REPEAT(count, body) { unsigned left = count; _Pragma("unroll 1") do { body; } while (--left != 0); }

extern "C" __global__ void loop_twice(unsigned *out, unsigned outer, unsigned inner) {
    unsigned value = *out;
    REPEAT(outer, REPEAT(inner, value = value * 3 + 1))
    REPEAT(outer, REPEAT(inner, value = value * 5 + 1))
    out[1] = value;
}
