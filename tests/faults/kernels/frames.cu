// Each thread keeps words all over 16,000 bytes of local memory, across a barrier and beside shared memory.
extern "C" __global__ void sum_frames(unsigned *out) {
    volatile unsigned words[4000];
    __shared__ unsigned block;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    out += blockIdx.x * blockDim.x * blockDim.y * blockDim.z + thread;
    unsigned id = *out, sum = 0;
    if (thread == 0) block = blockIdx.x;
#pragma unroll 1
    for (unsigned i = 0; i < 4000; i += 100) words[i + id % 100] = id * 7 + i;
    __syncthreads();
#pragma unroll 1
    for (unsigned i = 0; i < 4000; i += 100) sum += words[i + id % 100];
    *out = sum + block;
}
