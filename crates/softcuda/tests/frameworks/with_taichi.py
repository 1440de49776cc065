"""Taichi on the CUDA back end: fields, an atomic sum, a sparse layout and an array, against NumPy."""

# Taichi takes any annotation of a kernel's result, even None, for a value to return.
# ruff: noqa: ANN201
# mypy: disable-error-code="import-not-found, misc, no-untyped-def"

from typing import Any

import numpy as np
import taichi as ti

# With the fallback, a driver that does not start would leave the work to Taichi's own CPU back end.
ti.init(arch=ti.cuda, enable_fallback=False, offline_cache=False, device_memory_GB=0.25)
assert ti.lang.impl.current_cfg().arch == ti.cuda

SIZE = 96
heat, blurred, total = ti.field(ti.f32, (SIZE, SIZE)), ti.field(ti.f32, (SIZE, SIZE)), ti.field(ti.i32, ())
sparse = ti.field(ti.i32)
ti.root.pointer(ti.i, 16).dense(ti.i, 8).place(sparse)
Array: Any = ti.types.ndarray()


@ti.kernel
def blur():
    for i, j in ti.ndrange((1, SIZE - 1), (1, SIZE - 1)):
        blurred[i, j] = (heat[i - 1, j] + heat[i + 1, j] + heat[i, j - 1] + heat[i, j + 1]) / 4


@ti.kernel
def sum_of_active():
    for i in range(3):
        sparse[40 * i] = 1000
    for i in sparse:
        total[None] += sparse[i] + 1


@ti.kernel
def square(values: Array):
    for i in values:
        values[i] *= values[i]


start = np.random.default_rng(1).integers(0, 1000, (SIZE, SIZE)).astype(np.float32)
heat.from_numpy(start)
blur()
expected = (start[:-2, 1:-1] + start[2:, 1:-1] + start[1:-1, :-2] + start[1:-1, 2:]) / 4
np.testing.assert_array_equal(blurred.to_numpy()[1:-1, 1:-1], expected)

sum_of_active()
assert total[None] == 3 * (1000 + 8), total[None]

numbers = ti.ndarray(ti.i32, 1000)
numbers.from_numpy(np.arange(1000, dtype=np.int32))
square(numbers)
np.testing.assert_array_equal(numbers.to_numpy(), np.arange(1000) ** 2)
print("Taichi is right")
