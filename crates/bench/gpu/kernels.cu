// All these kernels are plain, so the Vulkan driver's own launch path may run them.

// The result depends on the order of the launches, and on every one of them.
extern "C" __global__ void advance(unsigned* state, const unsigned* input, unsigned add) {
    *state = *state * 3 + *input + add;
}

// Four elements for each thread. The grid covers the arrays exactly.
extern "C" __global__ void saxpy(float a, const float4* x, float4* y) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    float4 u = x[i], v = y[i];
    y[i] = {a * u.x + v.x, a * u.y + v.y, a * u.z + v.z, a * u.w + v.w};
}

// Real modules often have a variable, which must not hold back the kernels that never touch it.
__device__ unsigned tally;

extern "C" __global__ void count(unsigned* out) {
    *out = atomicAdd(&tally, 1);
}
