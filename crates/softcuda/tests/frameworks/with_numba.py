"""numba-cuda: a tiled product on a stream, a histogram, a function linked from CUDA C, and a grid's barrier."""

# mypy: disable-error-code="import-not-found"

from typing import Any

import numpy as np
from numba import cuda, float32

TILE = 16


def tiled_product(a: Any, b: Any, c: Any) -> None:
    left, right = cuda.shared.array((TILE, TILE), float32), cuda.shared.array((TILE, TILE), float32)
    (column, row), x, y = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        left[y, x], right[y, x] = a[row, start + x], b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    c[row, column] = total


def histogram(values: Any, counts: Any) -> None:
    if cuda.grid(1) < values.size:
        cuda.atomic.add(counts, values[cuda.grid(1)], 1)


source = cuda.CUSource('extern "C" __device__ int cube(int *result, int x) { *result = x * x * x; return 0; }')
cube = cuda.declare_device("cube", "int32(int32)", link=source)


def cubes(out: Any) -> None:
    out[cuda.grid(1)] = cube(cuda.grid(1))


def mirror(first: Any, second: Any) -> None:
    index = cuda.grid(1)
    first[index] = index
    cuda.cg.this_grid().sync()
    second[index] = first[first.size - 1 - index]


random = np.random.default_rng(1)
a, b = (random.integers(-9, 9, (64, 64)).astype(np.float32) for _ in range(2))
stream = cuda.stream()
product = cuda.device_array_like(a, stream)
cuda.jit(tiled_product)[(4, 4), (TILE, TILE), stream](cuda.to_device(a, stream), cuda.to_device(b, stream), product)
on_host = product.copy_to_host(stream=stream)
stream.synchronize()
np.testing.assert_array_equal(on_host, a @ b)

values, counts = random.integers(0, 10, 5000), cuda.managed_array(10, np.int32)
counts[:] = 0
cuda.jit(histogram).forall(values.size)(cuda.to_device(values), counts)
cuda.synchronize()
np.testing.assert_array_equal(counts, np.bincount(values))

first, second = cuda.device_array(512, np.int32), cuda.device_array(512, np.int32)
cuda.jit(cubes)[8, 64](first)
np.testing.assert_array_equal(first.copy_to_host(), np.arange(512) ** 3)

cuda.jit(mirror)[8, 64](first, second)
np.testing.assert_array_equal(second.copy_to_host(), np.arange(512)[::-1])
print("numba-cuda is right")
