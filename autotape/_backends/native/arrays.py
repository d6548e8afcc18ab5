"""The arrays that go into a run of native code, and those that come out of it."""

from typing import Any

from numpy import asarray, empty

from autotape._core.types import DType, NDArray, Shape


def with_results(
    arguments: tuple[object, ...],
    inputs: list[tuple[Shape, DType]],
    outputs: list[tuple[Shape, DType]],
) -> tuple[NDArray, ...]:
    """The arguments as the kernels expect them, and then room for each result."""
    if len(arguments) != len(inputs):
        raise ValueError(f"the graph was compiled for {len(inputs)} inputs, not {len(arguments)}")
    arrays = []
    for i, (shape, dtype) in enumerate(inputs):
        x = asarray(arguments[i], dtype, "C")
        if x.shape != shape:  # the kernels would read out of bounds
            raise ValueError(f"the graph was compiled for shape {shape}, not {x.shape}")
        arrays.append(x if x.flags.aligned else x.copy())
    for shape, dtype in outputs:
        arrays.append(empty(shape, dtype))
    return tuple(arrays)


def as_results(arrays: tuple[NDArray, ...], start: int) -> tuple[Any, ...]:
    return tuple([x if x.ndim else x[()] for x in arrays[start:]])
