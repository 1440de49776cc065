// A module with a writable variable, and two plain kernels, of which one uses it.
// regenerate: counted.ptx
// regenerate: counted.sm_90.cubin -arch=sm_90

__device__ unsigned copies;

extern "C" __global__ void copy_and_count(unsigned *to, const unsigned *from) {
    *to = *from;
    copies++;
}

extern "C" __global__ void copy_uncounted(unsigned *to, const unsigned *from) {
    *to = *from;
}
