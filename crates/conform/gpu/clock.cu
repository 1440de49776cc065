// Kernels that take time. Each loop has a bound besides the clock, so it ends whatever the clock does.

__device__ __forceinline__ unsigned long long now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

// Waits until the host sets `words[0]` or the time is up, then copies it to `words[1]`.
extern "C" __global__ void await_host(volatile unsigned *words, unsigned long long nanoseconds) {
    unsigned long long start = now();
    for (unsigned turn = 0; turn < 1u << 28 && words[0] == 0 && now() - start < nanoseconds; turn++) {}
    words[1] = words[0];
}

// Waits until another launch sets `*flag`, and counts the blocks that gave up on it.
extern "C" __global__ void await_launch(volatile unsigned *flag, unsigned *gave_up, unsigned long long nanoseconds) {
    if (threadIdx.x == 0) {
        unsigned long long start = now();
        for (unsigned turn = 0; turn < 1u << 24 && *flag == 0 && now() - start < nanoseconds; turn++) {}
        if (*flag == 0) atomicAdd(gave_up, 1);
    }
    __syncthreads();
}

extern "C" __global__ void set_flag(volatile unsigned *flag) { *flag = 1; }
