// Copies one word, by way of all that a shader needs a buffer of the layer's for.

struct Table {
    unsigned zeros[256];
};

__device__ volatile unsigned variable;

extern "C" __global__ void copy_with_needs(unsigned *to, const unsigned *from, const __grid_constant__ Table table) {
    extern __shared__ volatile unsigned pool[];
    if (*from == 0) __trap();
    variable = *from;
    pool[16000] = variable + table.zeros[*from % 256];
    *to = pool[16000];
}
