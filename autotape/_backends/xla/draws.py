"""Random numbers on the device: the very streams of NumPy's PCG64, computed all at once.

Any word of such a stream is a linear function of the seed. Where NumPy tries again after a
rejection, we try at every word, and then keep the attempts that it would have made and accepted.
"""

import math
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape._backends.xla.arrays import JaxArray
from autotape._backends.xla.lowering import Emitter, lowers
from autotape._compiler.graph import Node
from autotape._core.types import DType, NDArray, Shape
from autotape._ops import primitives as ops

Wide = tuple[JaxArray, JaxArray]  # the high and the low 64 bits of a number

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_HALF = np.uint64(0xFFFFFFFF)
_EDGE = 3.6541528853610088  # where the tail of a ziggurat of 256 layers begins


def _seed(state: JaxArray) -> JaxArray:
    """The four words that `SeedSequence` makes of a generator's state."""

    def hasher(key: int, step: int) -> Any:
        def hashed(x: JaxArray) -> JaxArray:
            nonlocal key
            x, key = x ^ np.uint32(key), key * step % 2**32
            x = x * np.uint32(key)
            return x ^ x >> 16

        return hashed

    mixing, drawing = hasher(0x43B0D7E5, 0x931E8875), hasher(0x8B51F9DD, 0x58F38DED)
    pool = list(map(mixing, lax.bitcast_convert_type(state, np.uint32).ravel()))
    for source in range(4):
        for target in [i for i in range(4) if i != source]:
            x = pool[target] * np.uint32(0xCA01F9DD) - mixing(pool[source]) * np.uint32(0x4973F715)
            pool[target] = lax.optimization_barrier(x ^ x >> 16)  # type: ignore[no-untyped-call]
    halves = jnp.stack([drawing(pool[i % 4]) for i in range(8)])
    return lax.bitcast_convert_type(halves.reshape(4, 2), np.uint64)


def _plus(x: Wide, y: Wide) -> Wide:
    low = x[1] + y[1]
    return x[0] + y[0] + (low < x[1]).astype(np.uint64), low


def _times(x: Wide, y: Wide) -> Wide:
    (a, b), (c, d) = (x[1] >> 32, x[1] & _HALF), (y[1] >> 32, y[1] & _HALF)
    middle = a * d + (b * d >> 32)
    carry = (middle >> 32) + ((middle & _HALF) + b * c >> 32)
    return a * c + carry + x[0] * y[1] + x[1] * y[0], x[1] * y[1]


def _jumped(state: Wide, increment: Wide, steps: range) -> Wide:
    """The state after each number of steps, along a last axis."""
    powers = [pow(_MULTIPLIER, n, (_MULTIPLIER - 1) << 128) for n in steps]
    sums = [(power - 1) // (_MULTIPLIER - 1) for power in powers]
    factor, offset = (
        tuple(np.array([divmod(x % 2**128, 2**64) for x in numbers], np.uint64).T)
        for numbers in (powers, sums)
    )
    return _plus(_times(state, factor), _times(increment, offset))


def _words(state: JaxArray, count: int, bits: int) -> JaxArray:
    """The stream's first words. Two of 32 bits come from one of 64."""
    if bits == 32:
        return lax.bitcast_convert_type(_words(state, -(-count // 2), 64), np.uint32).ravel()[
            :count
        ]
    a, b, c, d = _seed(state)
    increment, row = (c << 1 | d >> 63, d << 1 | 1), math.isqrt(count) + 1
    starts = _jumped(_plus((a, b), increment), increment, range(2, count + 2, row))
    high, low = _jumped((starts[0][:, None], starts[1][:, None]), increment, range(row))
    folded, turn = high ^ low, high >> 58
    return (folded >> turn | folded << (-turn & 63)).ravel()[:count]


def _unit(words: JaxArray, dtype: DType) -> JaxArray:
    digits = np.finfo(dtype).nmant + 1
    return (words >> 8 * dtype.itemsize - digits).astype(dtype) * dtype.type(2.0**-digits)


def _first(count: int, values: JaxArray, is_kept: JaxArray) -> JaxArray:
    places = jnp.where(is_kept, jnp.cumsum(is_kept) - 1, count)
    return jnp.zeros(count, values.dtype).at[places].set(values, mode="drop")


def _enough(count: int, rate: float) -> int:
    """So many attempts that the chance of too few successes is below 1e-30."""
    return math.ceil((count + 12 * math.sqrt(count) + 150) / rate)


@cache
def _layers() -> tuple[NDArray, NDArray, NDArray]:
    """For each: its width, the part of that which lies wholly under the curve, and its height."""
    height = math.exp(-(_EDGE**2) / 2)
    area = _EDGE * height + math.sqrt(math.pi / 2) * math.erfc(_EDGE / math.sqrt(2))
    edges = [_EDGE]
    for _ in range(254):
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-(edges[-1] ** 2) / 2))))
    widths, inner = np.array([area / height, *edges[::-1]]), np.array([0, *edges[::-1]])
    return widths, np.roll(inner, 1) / widths, np.exp(-(inner**2) / 2)


def _attempts_made(ends: JaxArray) -> JaxArray:
    """Which words start an attempt, if one that starts at word i leaves off before `ends[i]`."""
    places = jnp.arange(len(ends))

    def refine(state: tuple[JaxArray, JaxArray]) -> tuple[JaxArray, JaxArray]:
        reached = lax.cummax(jnp.where(state[0], ends, 0))
        starts = jnp.pad(reached[:-1], (1, 0)) <= places
        return starts, jnp.any(starts != state[0])

    return lax.while_loop(lambda state: state[1], refine, (places >= 0, jnp.asarray(True)))[0]


def _normal(state: JaxArray, count: int, dtype: DType) -> JaxArray:
    total, digits = _enough(count, 0.96) // 2 * 2, np.finfo(dtype).nmant
    words, places = _words(state, total, 8 * dtype.itemsize), jnp.arange(total)
    widths, inside, heights = _layers()
    layer, size = words & 255, words >> 9 & words.dtype.type(2**digits - 1)
    x = size.astype(dtype) * jnp.asarray(widths / 2**digits, dtype)[layer]
    is_quick = size < jnp.asarray(np.rint(inside * 2**digits), words.dtype)[layer]
    following = jnp.roll(_unit(words, dtype), -1)
    low, high = (jnp.asarray(np.roll(heights, shift), dtype)[layer] for shift in (0, 1))
    is_under = (high - low) * following + low < jnp.exp(-(x.astype(float) ** 2) / 2)
    # The tail takes pairs of words, until one pair is accepted.
    excess = -jnp.log1p(-following) * dtype.type(1 / _EDGE)
    is_good = -2 * jnp.log1p(-jnp.roll(following, -1)) > excess * excess
    good = lax.cummin(jnp.where(is_good, places, total).reshape(-1, 2), reverse=True).ravel()
    is_tail = ~is_quick & (layer == 0)
    x = jnp.where(is_tail, dtype.type(_EDGE) + excess.at[good].get(mode="clip"), x)
    is_negative = jnp.where(is_tail, size, words) >> 8 & 1 == 1
    ends = jnp.where(is_quick, places + 1, jnp.where(is_tail, good + 3, places + 2))
    is_kept = _attempts_made(ends) & (is_quick | is_tail | is_under)
    return _first(count, jnp.where(is_negative, -x, x), is_kept)


def _integers(state: JaxArray, count: int, dtype: DType, low: int, high: int) -> JaxArray:
    """By Lemire's method."""
    rejected = 2**32 % (high - low)
    words = _words(state, _enough(count, 1 - rejected / 2**32), 32)
    scaled = words.astype(np.uint64) * np.uint64(high - low)
    return _first(count, (scaled >> 32).astype(dtype) + dtype.type(low), scaled & _HALF >= rejected)


def _is_parallel(node: Node) -> bool:
    """A permutation is made by one swap after another, and other integers by other methods."""
    params = node.params
    if params["distribution"] == "integers":
        low, high = params["bounds"]
        return bool(high - low <= 2**32 and params["dtype"].itemsize >= 4)
    return bool(params["distribution"] != "permutation")


@lowers(ops.draw, accepts=_is_parallel)
def _draw(
    e: Emitter, state: JaxArray, distribution: str, shape: Shape, dtype: DType, bounds: Shape
) -> JaxArray:
    if not (count := math.prod(shape)):
        return jnp.zeros(shape, dtype)
    if distribution == "uniform":
        return _unit(_words(state, count, 8 * dtype.itemsize), dtype).reshape(shape)
    sample: Any = _normal if distribution == "normal" else _integers
    return sample(state, count, dtype, *bounds).reshape(shape)
