// regenerate: tiles.ptx -arch=compute_80

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

// A tile of two warps keeps its barrier in the shared memory that the driver reserves.
extern "C" __global__ void wide_tiles(unsigned* out) {
    namespace cg = cooperative_groups;
    __shared__ unsigned own[128];
    own[threadIdx.x] = 1000 * threadIdx.x;
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    unsigned sum = cg::reduce(tile, threadIdx.x, cg::plus<unsigned>());
    out[threadIdx.x] = sum + *static_cast<volatile unsigned*>(&own[threadIdx.x]);
}
