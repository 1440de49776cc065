"""cuda.core: NVRTC's PTX as a library, stream-ordered memory, occupancy, events and a cooperative launch."""

# mypy: disable-error-code="import-not-found"

import numpy as np
from cuda.core import Device, LaunchConfig, LegacyPinnedMemoryResource, Program, ProgramOptions, launch
from cuda.pathfinder import find_nvidia_header_directory

SOURCE = r"""
#include <cooperative_groups.h>

template <typename T> __global__ void scale(T *values, T factor, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) values[index] *= factor;
}

extern "C" __global__ void reverse(int *values) {
    auto grid = cooperative_groups::this_grid();
    int opposite = values[grid.size() - 1 - grid.thread_rank()];
    grid.sync();
    values[grid.thread_rank()] = opposite;
}
"""

device = Device()
device.set_current()
stream = device.create_stream()
headers = [find_nvidia_header_directory(name) for name in ("cudart", "cccl")]
options = ProgramOptions(std="c++17", arch=f"compute_{device.arch}", include_path=headers)
library = Program(SOURCE, code_type="c++", options=options).compile("ptx", name_expressions=["scale<int>"])
scale, reverse = library.get_kernel("scale<int>"), library.get_kernel("reverse")

blocks, threads = reverse.occupancy.max_potential_block_size(0, 128)
count = blocks * threads
assert blocks > 1 and scale.num_arguments == 3
pinned = LegacyPinnedMemoryResource().allocate(4 * count)
on_host = np.from_dlpack(pinned).view(np.int32)
on_host[:] = np.arange(count)

values = device.allocate(4 * count, stream=stream)
values.copy_from(pinned, stream=stream)
start = stream.record(options={"timing_enabled": True})
launch(stream, LaunchConfig(grid=blocks, block=threads), scale, values, np.int32(3), np.int32(count))
launch(stream, LaunchConfig(grid=blocks, block=threads, is_cooperative=True), reverse, values)
end = stream.record(options={"timing_enabled": True})
values.copy_to(pinned, stream=stream)
values.close(stream)
stream.sync()

np.testing.assert_array_equal(on_host, 3 * np.arange(count)[::-1])
assert end - start > 0
print("cuda.core is right")
