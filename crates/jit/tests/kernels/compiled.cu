// Ordinary CUDA C++. Without optimisation, intrinsics stay calls and variables are reached by generic addresses.
// regenerate: compiled.plain.ptx -arch=compute_75 -Xcicc -O0

#include <cstdarg>
#include <cstdio>

struct Shape {
    __device__ virtual unsigned area() const = 0;
};
struct Square : Shape {
    unsigned side;
    __device__ unsigned area() const override { return side * side; }
};
struct Strip : Shape {
    unsigned length;
    __device__ unsigned area() const override { return length; }
};

__device__ __noinline__ unsigned measure(const Shape &shape) { return shape.area(); }

extern "C" __global__ void virtual_calls(unsigned *words) {
    Square square;
    Strip strip;
    square.side = strip.length = threadIdx.x;
    words[threadIdx.x] = measure(threadIdx.x % 3 ? (const Shape &)square : strip);
}

extern "C" __global__ void branch_masks(unsigned *words) {
    unsigned t = threadIdx.x;
    if (t % 2) {
        words[t] = __activemask();
    } else {
        words[t] = __shfl_xor_sync(0x55555555, t, 2) + (__activemask() & 0xff00);
    }
}

// The classic reduction, whose last warp counts on moving in step.
extern "C" __global__ void reduce_in_step(unsigned *words) {
    extern __shared__ volatile unsigned sums[];
    unsigned t = threadIdx.x;
    sums[t] = t * t;
    __syncthreads();
    for (unsigned step = 32; t < 32 && step > 0; step /= 2) sums[t] += sums[t + step];
    if (t == 0) words[0] = sums[0];
}

extern "C" __global__ void print(unsigned *) {
    printf("%5d|%-4x|%lld|%.2f|%c|%.3s|%%\n", -7, 255u, 1ll << 40, 2.5f, 'q', "abcdef");
}

static __device__ __noinline__ unsigned total(int count, ...) {
    va_list list;
    va_start(list, count);
    unsigned sum = 0;
    while (count--) sum += va_arg(list, unsigned);
    va_end(list);
    return sum;
}

extern "C" __global__ void variadic(unsigned* out) { out[threadIdx.x] = total(3, 3u, 4u, threadIdx.x) + total(0); }
