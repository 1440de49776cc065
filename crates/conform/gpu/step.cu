// The kernel that most cases use. Its steps do not commute, so a buffer shows which ran, and in what order.
//
// regenerate: step.sm_75.cubin -arch=sm_75
// regenerate: step.sm_80.cubin -arch=sm_80
// regenerate: step.sm_90.cubin -arch=sm_90
// regenerate: step.fatbin -gencode arch=compute_90,code=sm_90 -gencode arch=compute_75,code=compute_75 --compress-mode=none
// regenerate: step.lz4.fatbin -gencode arch=compute_75,code=compute_75 -Xfatbin=-compress-all --compress-mode=speed
// regenerate: step.zstd.fatbin -gencode arch=compute_75,code=compute_75 -Xfatbin=-compress-all --compress-mode=size

extern "C" __global__ void step(unsigned *cells, unsigned count, unsigned key) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) cells[i] = cells[i] * 31 + key + i;
}
