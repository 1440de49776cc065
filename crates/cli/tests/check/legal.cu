// Kernels that are right, in ways that a checker could mistake for bugs. Blocks have 64 threads.
//
// regenerate: legal.ptx -arch=compute_80 -lineinfo

#include <cooperative_groups.h>
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline.h>

#define KERNEL(name) extern "C" __global__ void name(int *in, int *out, int n)

constexpr int BLOCK = 64;
constexpr unsigned ALL = ~0u;

KERNEL(exit_before_a_barrier) {
    __shared__ int tile[BLOCK];
    tile[threadIdx.x] = in[threadIdx.x];
    if (threadIdx.x >= 20) return;
    __syncthreads();
    out[threadIdx.x] = tile[threadIdx.x + 40];
}

KERNEL(atomics) {
    __shared__ int bins[4];
    if (threadIdx.x < 4) bins[threadIdx.x] = 0;
    __syncthreads();
    atomicAdd(&bins[threadIdx.x % 4], 1);
    atomicMax(&bins[threadIdx.x % 3], n);
    __syncthreads();
    atomicAdd(out, bins[threadIdx.x % 4]);
}

KERNEL(volatile_flag) {
    __shared__ int data;
    __shared__ volatile int flag;
    if (threadIdx.x == 0) flag = 0;
    __syncthreads();
    if (threadIdx.x == 40) {
        data = in[0];
        __threadfence_block();
        flag = 1;
    } else if (threadIdx.x < 32) {
        if (threadIdx.x == 0) while (flag == 0) {}
        __threadfence_block();
        __syncwarp();
        out[threadIdx.x] = data;
    }
}

KERNEL(lock) {
    __shared__ int mutex, total;
    if (threadIdx.x == 0) mutex = total = 0;
    __syncthreads();
    while (atomicCAS(&mutex, 0, 1) != 0) {}
    __threadfence_block();
    total += threadIdx.x;
    __threadfence_block();
    atomicExch(&mutex, 0);
    __syncthreads();
    out[threadIdx.x] = total;
}

KERNEL(sum_with_syncwarp) {
    __shared__ int sums[BLOCK];
    int t = threadIdx.x;
    sums[t] = in[t];
    for (int reach = 16; reach > 0; reach /= 2) {
        __syncwarp();
        if (t % 32 < reach) sums[t] += sums[t + reach];
    }
    __syncwarp();
    out[t] = sums[t & 32];
}

KERNEL(halves_of_a_warp) {
    __shared__ char bytes[BLOCK];
    bytes[threadIdx.x] = in[threadIdx.x];
    __syncwarp(threadIdx.x & 16 ? 0xffff0000 : 0xffff);
    out[threadIdx.x] = bytes[threadIdx.x ^ 15];
}

KERNEL(named_barriers) {
    __shared__ int tile[32];
#pragma unroll 1
    for (int round = 0; round < 3; round++) {
        if (threadIdx.x < 32) {
            tile[threadIdx.x] = in[round];
            asm volatile("bar.arrive 1, 64;" ::: "memory");
            asm volatile("bar.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            out[threadIdx.x] += tile[BLOCK - 1 - threadIdx.x];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
}

// Warps with jobs of their own meet at a barrier that has a count, or that is not aligned.
KERNEL(specialised_warps) {
    __shared__ int tile[32];
    if (threadIdx.x < 32) {
        tile[threadIdx.x] = in[threadIdx.x];
        asm volatile("bar.sync 1, 64;" ::: "memory");
        atomicAdd(in, 1);
        __barrier_sync(0);
        tile[threadIdx.x] = n;
    } else {
        atomicMax(out, n);
        asm volatile("bar.sync 1, 64;" ::: "memory");
        out[threadIdx.x] = tile[BLOCK - 1 - threadIdx.x];
        __barrier_sync(0);
        atomicMin(out, n);
    }
}

KERNEL(copy_behind_an_mbarrier) {
    __shared__ int tile[BLOCK];
    __shared__ __mbarrier_t barrier;
    if (threadIdx.x == 0) __mbarrier_init(&barrier, BLOCK);
    __syncthreads();
    __pipeline_memcpy_async(&tile[threadIdx.x], &in[threadIdx.x], 4);
    __pipeline_arrive_on(&barrier);
    __mbarrier_token_t token = __mbarrier_arrive(&barrier);
    while (!__mbarrier_test_wait(&barrier, token)) {}
    out[threadIdx.x] = tile[BLOCK - 1 - threadIdx.x];
}

KERNEL(all_store_the_same) {
    __shared__ int found;
    if (threadIdx.x == 0) found = 0;
    __syncthreads();
    if (in[threadIdx.x] < n) found = 1;
    __syncthreads();
    out[threadIdx.x] = found;
}

// The values that nothing has written are read, moved and shuffled, but none is used.
KERNEL(garbage_that_is_dropped) {
    __shared__ int tile[BLOCK], copy[BLOCK];
    int t = threadIdx.x, valid = n / 4;
    if (t < valid) tile[t] = in[t];
    __syncthreads();
    copy[BLOCK - 1 - t] = tile[t] + 1;
    __syncthreads();
    int value = __shfl_xor_sync(ALL, copy[BLOCK - 1 - t], 1);
    out[t] = t < valid ? value : 0;
}

KERNEL(shuffle_beyond_the_last_lane) {
    if (threadIdx.x >= 20) return;
    int next = __shfl_down_sync(ALL, in[threadIdx.x], 1);
    if (threadIdx.x < 19) out[threadIdx.x] = next;
}

KERNEL(swap_buffers) {
    int *from = in, *to = out;
#pragma unroll 1
    for (int round = 0; round < n / 32; round++) {
        to[threadIdx.x] = from[threadIdx.x] + 1;
        int *next = from;
        from = to;
        to = next;
    }
}

struct __align__(16) Padded {
    int x, y, z;
};

KERNEL(copy_with_padding) {
    __shared__ Padded tile[BLOCK / 2];
    if (threadIdx.x >= BLOCK / 2) return;
    tile[threadIdx.x].x = tile[threadIdx.x].y = tile[threadIdx.x].z = in[threadIdx.x];
    __syncwarp();
    ((Padded *)out)[threadIdx.x] = tile[threadIdx.x ^ 1];
}

struct Fields {
    unsigned low : 5, high : 27;
};

KERNEL(set_one_bit_field) {
    __shared__ Fields tile[BLOCK];
    tile[threadIdx.x].low = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = tile[threadIdx.x ^ 1].low;
}

KERNEL(tile_of_two_warps) {
    __shared__ int values[BLOCK];
    auto tile = cooperative_groups::tiled_partition<BLOCK>(cooperative_groups::this_thread_block());
    values[threadIdx.x] = in[threadIdx.x];
    tile.sync();
    out[threadIdx.x] = values[BLOCK - 1 - threadIdx.x];
}
