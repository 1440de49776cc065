#include <cooperative_groups.h>

// In each round every thread takes the value that is a block and one further on, and adds 1.
extern "C" __global__ void pass_round(unsigned *values, unsigned rounds) {
    auto grid = cooperative_groups::this_grid();
    unsigned own = grid.thread_rank(), other = (own + blockDim.x + 1) % unsigned(grid.size());
    for (unsigned round = 0; round < rounds; round++) {
        unsigned taken = values[other];
        grid.sync();
        values[own] = taken + 1;
        grid.sync();
    }
}
