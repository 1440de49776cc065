// c = a * b on tensor cores, for square matrices whose side is a multiple of 128. A block of eight warps computes
// 128 by 128 elements, and each warp 64 by 32 of them. Rows in shared memory are padded, to spread them over its banks.
//
// regenerate: gemms.ptx -arch=compute_80

#include <mma.h>

using namespace nvcuda;

constexpr int TILE = 128, THREADS = 256;

// Copies ROWS rows of COLUMNS elements, 16 bytes at a time.
template <int ROWS, int COLUMNS, typename T, int PITCH>
static __device__ void stage(T (*to)[PITCH], const T *from, int stride) {
    constexpr int STEP = 16 / sizeof(T), IN_ROW = COLUMNS / STEP;
#pragma unroll
    for (int first = 0; first < ROWS * IN_ROW; first += THREADS) {
        int row = (first + threadIdx.x) / IN_ROW, column = (first + threadIdx.x) % IN_ROW * STEP;
        *(uint4 *)&to[row][column] = *(const uint4 *)&from[row * stride + column];
    }
}

// All three are stored by rows.
extern "C" __global__ void __launch_bounds__(THREADS) wmma_gemm(int n, const half *a, const half *b, float *c) {
    constexpr int DEPTH = 32;
    __shared__ __align__(32) half left[TILE][DEPTH + 8], right[DEPTH][TILE + 8];
    int warp = threadIdx.x / 32, row = warp / 4 * 64, column = warp % 4 * 32;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[4][2];
    for (auto &pair : sums)
        for (auto &sum : pair) wmma::fill_fragment(sum, 0.0f);

    for (int start = 0; start < n; start += DEPTH) {
        stage<TILE, DEPTH>(left, a + blockIdx.y * TILE * n + start, n);
        stage<DEPTH, TILE>(right, b + start * n + blockIdx.x * TILE, n);
        __syncthreads();
#pragma unroll
        for (int k = 0; k < DEPTH; k += 16) {
            wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> x;
            wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> y[2];
#pragma unroll
            for (int j = 0; j < 2; j++) wmma::load_matrix_sync(y[j], &right[k][column + 16 * j], TILE + 8);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                wmma::load_matrix_sync(x, &left[row + 16 * i][k], DEPTH + 8);
#pragma unroll
                for (int j = 0; j < 2; j++) wmma::mma_sync(sums[i][j], x, y[j], sums[i][j]);
            }
        }
        __syncthreads();
    }

    c += (blockIdx.y * TILE + row) * n + blockIdx.x * TILE + column;
#pragma unroll
    for (int i = 0; i < 4; i++)
#pragma unroll
        for (int j = 0; j < 2; j++) wmma::store_matrix_sync(c + 16 * (i * n + j), sums[i][j], n, wmma::mem_row_major);
}

// `b` is stored by columns, as the weights of a quantised network are. Each lane reads its own parts of the fragments.
extern "C" __global__ void __launch_bounds__(THREADS) int8_gemm(int n, const char *a, const char *b, int *c) {
    constexpr int DEPTH = 64;
    __shared__ __align__(16) char left[TILE][DEPTH + 16], right[TILE][DEPTH + 16];
    int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, place = threadIdx.x % 4;
    int row = warp / 4 * 64 + group, column = warp % 4 * 32;
    int4 sums[4][4] = {};

    for (int start = 0; start < n; start += DEPTH) {
        stage<TILE, DEPTH>(left, a + blockIdx.y * TILE * n + start, n);
        stage<TILE, DEPTH>(right, b + blockIdx.x * TILE * n + start, n);
        __syncthreads();
#pragma unroll
        for (int k = 0; k < DEPTH; k += 32) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const int *upper = (const int *)&left[row + 16 * i][k] + place;
                const int *lower = (const int *)&left[row + 16 * i + 8][k] + place;
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    const int *y = (const int *)&right[column + 8 * j + group][k] + place;
                    int4 &sum = sums[i][j];
                    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                        : "+r"(sum.x), "+r"(sum.y), "+r"(sum.z), "+r"(sum.w)
                        : "r"(upper[0]), "r"(lower[0]), "r"(upper[4]), "r"(lower[4]), "r"(y[0]), "r"(y[4]));
                }
            }
        }
        __syncthreads();
    }

    c += (blockIdx.y * TILE + row) * n + blockIdx.x * TILE + column + 2 * place;
#pragma unroll
    for (int i = 0; i < 4; i++) {
#pragma unroll
        for (int j = 0; j < 4; j++) {
            *(int2 *)&c[16 * i * n + 8 * j] = {sums[i][j].x, sums[i][j].y};
            *(int2 *)&c[(16 * i + 8) * n + 8 * j] = {sums[i][j].z, sums[i][j].w};
        }
    }
}
