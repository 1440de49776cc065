// regenerate: wmma.ptx -arch=compute_80
#include <mma.h>

using namespace nvcuda;

// c = a * b - c / 2, all stored by rows. Four warps compute a tile of 32 by 32, and every size is a multiple of that.
// `a` goes through shared memory, and `b` is read where it is.
extern "C" __global__ void gemm(const half *a, const half *b, float *c, int n, int k) {
    constexpr int PITCH = 48;
    __shared__ __align__(32) half staged[32 * PITCH];
    int warp = threadIdx.x / 32, row = warp / 2 * 16, column = blockIdx.y * 32 + warp % 2 * 16;

    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum, before;
    wmma::fill_fragment(sum, 0.0f);
    for (int start = 0; start < k; start += 32) {
        for (int i = threadIdx.x; i < 32 * 32; i += blockDim.x)
            staged[i / 32 * PITCH + i % 32] = a[(blockIdx.x * 32 + i / 32) * k + start + i % 32];
        __syncthreads();
        for (int step = 0; step < 32; step += 16) {
            wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
            wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> right;
            wmma::load_matrix_sync(left, staged + row * PITCH + step, PITCH);
            wmma::load_matrix_sync(right, b + (start + step) * n + column, n);
            wmma::mma_sync(sum, left, right, sum);
        }
        __syncthreads();
    }

    float *tile = c + (blockIdx.x * 32 + row) * n + column;
    wmma::load_matrix_sync(before, tile, n, wmma::mem_row_major);
    for (int i = 0; i < sum.num_elements; i++) sum.x[i] -= 0.5f * before.x[i];
    wmma::store_matrix_sync(tile, sum, n, wmma::mem_row_major);
}
