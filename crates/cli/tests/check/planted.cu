// Kernels with one bug each. `name<false>` has it, and `name<true>` is mended. A comment `finds NAME` marks the line
// that the checker must blame, and `with NAME` the second line of its finding. Blocks have 64 threads.
//
// regenerate: planted.ptx -arch=compute_80 -lineinfo

#include <cuda_pipeline.h>

#define KERNEL(name)                                                   \
    template <bool MENDED> __global__ void name(int *in, int *out, int n); \
    template __global__ void name<false>(int *, int *, int);           \
    template __global__ void name<true>(int *, int *, int);            \
    template <bool MENDED> __global__ void name(int *in, int *out, int n)

constexpr int BLOCK = 64;
constexpr unsigned ALL = ~0u;

// bounds. The three buffers `before`, `in` and `out` lie side by side in one allocation, and have `n` elements.

KERNEL(one_too_many) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (MENDED ? i < n : i <= n) in[i] = i;  // finds one_too_many
}

KERNEL(stencil_without_edge) {
    int i = threadIdx.x;
    if (MENDED && i == 0) return;
    out[i] = in[i - 1];  // finds stencil_without_edge
}

KERNEL(walk_past_the_end) {
    int sum = 0;
#pragma unroll 1
    for (int *at = out + threadIdx.x; at < out + (MENDED ? n : 2 * n); at += BLOCK)
        sum += *at;  // finds walk_past_the_end
    in[threadIdx.x] = sum;
}

static __device__ void count(int *bins, int bin) {
    atomicAdd(&bins[bin], 1);  // finds bin_out_of_range
}

KERNEL(bin_out_of_range) { count(in, MENDED ? threadIdx.x : n + threadIdx.x); }

KERNEL(wild_pointer) {
    int *to = MENDED ? out : (int *)((size_t)n << 32);
    to[threadIdx.x] = 1;  // finds wild_pointer
}

KERNEL(past_the_tile) {
    __shared__ int tile[BLOCK];
    tile[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = tile[MENDED ? (threadIdx.x + 1) % BLOCK : threadIdx.x + 1];  // finds past_the_tile
}

// `in` is the handle of a surface, which is too small or is gone.
KERNEL(paint) {
    surf2Dwrite(n, (cudaSurfaceObject_t)in, 4 * threadIdx.x, 0);  // finds paint
}

// freed. The program destroys `in` too early.

KERNEL(read_destroyed) {
    int value = in[threadIdx.x];  // finds read_destroyed
    out[threadIdx.x] = value;
}

KERNEL(write_freed) {
    in[threadIdx.x] = n;  // finds write_freed
}

KERNEL(follow_stale_link) {
    int *linked = *(int **)out;
    atomicAdd(linked, 1);  // finds follow_stale_link
}

// race

KERNEL(reverse) {
    __shared__ int tile[BLOCK];
    tile[threadIdx.x] = in[threadIdx.x];  // with reverse
    if (MENDED) __syncthreads();
    out[threadIdx.x] = tile[BLOCK - 1 - threadIdx.x];  // finds reverse
}

// Run in the order of their numbers, these threads get the right answer.
KERNEL(broadcast) {
    __shared__ int first;
    if (threadIdx.x == 0) first = in[0];  // with broadcast
    if (MENDED) __syncthreads();
    out[threadIdx.x] = first;  // finds broadcast
}

KERNEL(reuse_tile) {
    __shared__ int tile[BLOCK];
    int sum = 0;
#pragma unroll 1
    for (int start = 0; start < n; start += BLOCK) {
        tile[threadIdx.x] = in[start + threadIdx.x];  // finds reuse_tile
        __syncthreads();
        sum += tile[BLOCK - 1 - threadIdx.x];  // with reuse_tile
        if (MENDED) __syncthreads();
    }
    out[threadIdx.x] = sum;
}

KERNEL(neighbour_in_warp) {
    __shared__ short tile[BLOCK];
    tile[threadIdx.x] = in[threadIdx.x];  // with neighbour_in_warp
    if (MENDED) __syncwarp();
    out[threadIdx.x] = tile[threadIdx.x ^ 1];  // finds neighbour_in_warp
}

KERNEL(syncwarp_across_warps) {
    __shared__ int tile[BLOCK];
    tile[threadIdx.x] = in[threadIdx.x];  // with syncwarp_across_warps
    if (MENDED) __syncthreads(); else __syncwarp();
    out[threadIdx.x] = tile[threadIdx.x ^ 32];  // finds syncwarp_across_warps
}

KERNEL(count_too_soon) {
    __shared__ int total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    atomicAdd(&total, in[threadIdx.x]);  // with count_too_soon
    if (MENDED) __syncthreads();
    if (threadIdx.x == BLOCK - 1) out[0] = total;  // finds count_too_soon
}

// uninitialised

KERNEL(short_tile) {
    __shared__ int tile[BLOCK];
    if (MENDED || threadIdx.x < BLOCK - 8) tile[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    int value = tile[BLOCK - 1 - threadIdx.x];  // finds short_tile
    out[threadIdx.x] = 2 * value;  // with short_tile
}

KERNEL(bins_not_cleared) {
    __shared__ int bins[BLOCK];
    if (MENDED) bins[threadIdx.x] = 0;
    __syncthreads();
    atomicAdd(&bins[in[threadIdx.x] % BLOCK], 1);  // finds bins_not_cleared
    __syncthreads();
    out[threadIdx.x] = bins[threadIdx.x];  // with bins_not_cleared
}

KERNEL(stack_too_shallow) {
    int stack[16];
    for (int i = 0; i < (MENDED ? 16 : in[1] + 3); i++) stack[i] = in[i];
    int top = stack[threadIdx.x % 16];  // finds stack_too_shallow
    if (top > 3) out[threadIdx.x] = 1;  // with stack_too_shallow
}

// barrier

KERNEL(barrier_in_each_branch) {
    if (MENDED ? n % 2 : threadIdx.x % 2) {
        out[threadIdx.x] = 1;
        __syncthreads();  // finds barrier_in_each_branch
        atomicAdd(in, 1);
    } else {
        atomicMax(in + 1, n);
        __syncthreads();  // with barrier_in_each_branch
        out[threadIdx.x] = 2;
    }
}

// No warp parts here, and a GPU counts only warps, but CUDA leaves it undefined.
KERNEL(barrier_for_each_warp) {
    if (MENDED ? n < 32 : threadIdx.x < 32) {
        out[threadIdx.x] = 1;
        __syncthreads();  // finds barrier_for_each_warp
        atomicAdd(in, 1);
    } else {
        atomicMax(in + 1, n);
        __syncthreads();  // with barrier_for_each_warp
        out[threadIdx.x] = 2;
    }
}

KERNEL(mask_without_me) {
    int votes = __ballot_sync(MENDED ? ALL : 0xffff, in[threadIdx.x] > 0);  // finds mask_without_me
    out[threadIdx.x] = votes;
}

KERNEL(shuffle_from_outside) {
    if (threadIdx.x % 32 >= 16) return;
    int value = __shfl_xor_sync(0xffff, in[threadIdx.x], MENDED ? 8 : 16);  // finds shuffle_from_outside
    out[threadIdx.x] = value;  // with shuffle_from_outside
}

KERNEL(mask_names_absent_lanes) {
    int value = in[threadIdx.x];
    if (threadIdx.x % 32 < 16) value = __shfl_sync(MENDED ? 0xffff : ALL, value, 0);  // finds mask_names_absent_lanes
    __syncthreads();
    out[threadIdx.x] = value;
}

// async

KERNEL(no_wait) {
    __shared__ int tile[BLOCK];
    __pipeline_memcpy_async(&tile[threadIdx.x], &in[threadIdx.x], 4);  // with no_wait
    __pipeline_commit();
    if (MENDED) __pipeline_wait_prior(0);
    __syncthreads();
    out[threadIdx.x] = tile[BLOCK - 1 - threadIdx.x];  // finds no_wait
    __pipeline_wait_prior(0);
}

KERNEL(wait_for_too_few) {
    __shared__ int tiles[2][BLOCK];
    __pipeline_memcpy_async(&tiles[0][threadIdx.x], &in[threadIdx.x], 4);
    __pipeline_commit();
    __pipeline_memcpy_async(&tiles[1][threadIdx.x], &in[BLOCK + threadIdx.x], 4);  // with wait_for_too_few
    __pipeline_commit();
    __pipeline_wait_prior(1);
    out[threadIdx.x] = tiles[0][threadIdx.x];
    if (MENDED) __pipeline_wait_prior(0);
    out[BLOCK + threadIdx.x] = tiles[1][threadIdx.x];  // finds wait_for_too_few
    __pipeline_wait_prior(0);
}

KERNEL(no_commit) {
    __shared__ int4 tile[BLOCK / 4];
    if (threadIdx.x < BLOCK / 4) __pipeline_memcpy_async(&tile[threadIdx.x], &in[4 * threadIdx.x], 16);  // with no_commit
    if (MENDED) __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    out[threadIdx.x] = ((int *)tile)[threadIdx.x];  // finds no_commit
    __pipeline_commit();
    __pipeline_wait_prior(0);
}

// order. The program leaves out a barrier or a semaphore.

KERNEL(produce) {
    in[threadIdx.x] = n;  // finds produce, with consume
}

KERNEL(consume) {
    int value = in[threadIdx.x];  // finds consume
    out[threadIdx.x] = value;
}

// Two launches with different `n` use alternate elements.
KERNEL(every_other) {
    in[2 * threadIdx.x + n % 2] = n;  // finds every_other, with every_other
}

// hang

KERNEL(step_over_the_end) {
    unsigned sum = 0;
    for (unsigned i = 0; i != n + !MENDED; i += 2) sum = 3 * sum + in[i % BLOCK];  // finds step_over_the_end
    out[threadIdx.x] = sum;
}

KERNEL(flag_never_set) {
    __shared__ volatile int flag;
    if (threadIdx.x == 0) flag = 0;
    __syncthreads();
    if (threadIdx.x == (MENDED ? 32 : BLOCK)) flag = 1;
    if (threadIdx.x == 0) while (flag == 0) {}  // finds flag_never_set
    __syncthreads();
}

KERNEL(lock_never_released) {
    if (threadIdx.x % 32 != 0) return;
    while (atomicCAS(in, 0, 1) != 0) {}  // finds lock_never_released
    atomicAdd(out, 1);
    if (MENDED) atomicExch(in, 0);
}
