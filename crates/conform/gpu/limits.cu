// Kernels at CUDA's limits, which are beyond those of many Vulkan devices.

// Each block reverses its own `count` words through shared memory.
__device__ void reverse_tile(unsigned *words, unsigned *staged, unsigned count) {
    words += blockIdx.x * count;
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) staged[i] = words[i];
    __syncthreads();
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) words[i] = staged[count - 1 - i];
}

extern "C" __global__ void reverse_static(unsigned *words, unsigned count) {
    __shared__ unsigned fixed[12 * 1024];
    reverse_tile(words, fixed, count);
}

extern "C" __global__ void reverse_dynamic(unsigned *words, unsigned count) {
    extern __shared__ unsigned given[];
    reverse_tile(words, given, count);
}

// Each block writes its own coordinates and the grid's dimensions.
extern "C" __global__ void number_blocks(uint3 *out) {
    out += 2 * ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x);
    out[0] = blockIdx, out[1] = gridDim;
}

// With `out`, this comes as near to CUDA's 32,764 bytes of arguments as a pointer's alignment lets a C struct.
struct Huge {
    unsigned words[8188];
};

extern "C" __global__ void huge_argument(unsigned *out, const __grid_constant__ Huge huge) {
    for (unsigned i = threadIdx.x; i < 8188; i += blockDim.x) out[i] = huge.words[i];
}
