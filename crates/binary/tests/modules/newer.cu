// What only a newer nvcc makes: fatbins whose entries are compressed together, and code for sm_107, which calls the
// driver for each texture or surface instruction.
// nvcc: 13.5
// regenerate: newer.sm_107.cubin -arch=sm_107
// regenerate: newer.separate.fatbin -gencode=arch=compute_75,code=[sm_75,compute_75] -gencode=arch=compute_90a,code=[sm_90a,compute_90a] -Xfatbin=-compress-all
// regenerate: newer.concat.fatbin -gencode=arch=compute_75,code=[sm_75,compute_75] -gencode=arch=compute_90a,code=[sm_90a,compute_90a] --concat
// regenerate: newer.concat_lz4.fatbin -gencode=arch=compute_75,code=[sm_75,compute_75] -gencode=arch=compute_90a,code=[sm_90a,compute_90a] --concat --compress-mode=speed -Xfatbin=--ident=newer.cu -Xptxas=--warn-on-spills

extern "C" __global__ void fill(int *out, int value) {
    out[threadIdx.x] = value;
}

extern "C" __global__ void sample(cudaTextureObject_t texture, float4 *out) {
    *out = tex2DLod<float4>(texture, 0.5f, 0.5f, 1);
}

extern "C" __global__ void store(cudaSurfaceObject_t surface) {
    surf2Dwrite(1.0f, surface, threadIdx.x * 4, 0);
}
