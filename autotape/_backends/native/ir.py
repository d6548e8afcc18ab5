"""A small writer of LLVM IR text, whose values have Python's arithmetic operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape._core.types import DType, DTypeLike

BOOL, BYTE, INDEX = np.dtype(bool), np.dtype(np.uint8), np.dtype(np.int64)
_FLOATS = {4: "float", 8: "double"}
_PREDICATES = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}


def type_of(dtype: DType, lanes: int = 1) -> str:
    kind, size = dtype.kind, dtype.itemsize
    scalar = _FLOATS[size] if kind == "f" else "i1" if kind == "b" else f"i{8 * size}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


class Val:
    """A scalar, or a vector of `lanes` elements."""

    __slots__ = ("code", "dtype", "lanes", "name", "type")

    def __init__(self, code: Code, name: str, dtype: DType, lanes: int = 1) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.type = type_of(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, x: object) -> Val:
        return x if isinstance(x, Val) else self.code.literal(x, self.dtype, self.lanes)

    def then(self, instruction: str, dtype: Any = None) -> Val:
        """The result of an instruction that has this value's lanes."""
        return self.code.value(instruction, self.dtype if dtype is None else dtype, self.lanes)

    def binary(self, opcode: str, other: object) -> Val:
        return self.then(f"{opcode} {self}, {self.like(other).name}")

    def _arithmetic(self, opcode: str, other: object) -> Val:
        return self.binary("f" * (self.dtype.kind == "f") + opcode, other)

    def compare(self, relation: str, other: object) -> Val:
        if self.dtype.kind == "f":
            opcode = f"fcmp {_PREDICATES[relation]}"
        else:
            sign = "" if relation in ("eq", "ne") else "s" if self.dtype.kind == "i" else "u"
            opcode = f"icmp {sign}{relation}"
        return self.then(f"{opcode} {self}, {self.like(other).name}", BOOL)

    def __add__(self, other: object) -> Val:
        return self._arithmetic("add", other)

    def __sub__(self, other: object) -> Val:
        return self._arithmetic("sub", other)

    def __mul__(self, other: object) -> Val:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: object) -> Val:
        return self.binary("fdiv", other)

    def __floordiv__(self, other: object) -> Val:
        """Of an index, which is never negative."""
        return self.binary("udiv", other)

    def __divmod__(self, other: object) -> tuple[Val, Val]:
        return self // other, self.binary("urem", other)

    def __and__(self, other: object) -> Val:
        return self.binary("and", other)

    def __or__(self, other: object) -> Val:
        return self.binary("or", other)

    def __xor__(self, other: object) -> Val:
        return self.binary("xor", other)

    def __neg__(self) -> Val:
        return self.then(f"fneg {self}") if self.dtype.kind == "f" else self.like(0) - self

    def __lt__(self, other: object) -> Val:
        return self.compare("lt", other)

    def __gt__(self, other: object) -> Val:
        return self.compare("gt", other)

    def select(self, yes: Any, no: Any) -> Val:
        model = yes if isinstance(yes, Val) else no
        return model.then(f"select {self}, {model.like(yes)}, {model.like(no)}")

    def intrinsic(self, name: str, *others: object) -> Val:
        suffix = f"v{self.lanes}" * (self.lanes > 1) + f"f{8 * self.dtype.itemsize}"
        return self.call(f"llvm.{name}.{suffix}", *others)

    def call(self, function: str, *others: object) -> Val:
        operands = [self, *map(self.like, others)]
        types = ", ".join(x.type for x in operands)
        # Nobody reads `errno`, so equal calls may be made once.
        self.code.declare(f"{self.type} @{function}({types}) nounwind willreturn memory(none)")
        return self.then(f"call {self.type} @{function}({', '.join(map(str, operands))})")

    def fma(self, factor: object, addend: object) -> Val:
        return self.intrinsic("fmuladd", factor, addend)

    def convert(self, opcode: str, dtype: DTypeLike) -> Val:
        dtype = np.dtype(dtype)
        return self.then(f"{opcode} {self} to {type_of(dtype, self.lanes)}", dtype)

    def cast(self, dtype: DType) -> Val:
        """As NumPy's `astype`."""
        old, new = self.dtype.kind, dtype.kind
        grows = dtype.itemsize > self.dtype.itemsize or old == "b"
        if type_of(dtype, self.lanes) == self.type:
            return Val(self.code, self.name, dtype, self.lanes)
        if new == "b":
            return self.compare("ne", 0)
        if new == "f":
            from_float = "fpext" if grows else "fptrunc"
            return self.convert({"f": from_float, "i": "sitofp"}.get(old, "uitofp"), dtype)
        if old == "f":  # an integer that is out of range must be some number, never poison
            wide = self.convert(*(("fptoui", "u8") if dtype == "u8" else ("fptosi", "i8")))
            return wide.then(f"freeze {wide}").cast(dtype)
        return self.convert("trunc" if not grows else "sext" if old == "i" else "zext", dtype)

    def lane(self, i: int) -> Val:
        return (
            self
            if self.lanes == 1
            else self.code.value(f"extractelement {self}, i32 {i}", self.dtype)
        )

    def shuffle(self, picks: Sequence[int], other: object = 0) -> Val:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {i}' for i in picks)}>"
        text = f"shufflevector {self}, {self.like(other)}, {mask}"
        return (
            self.lane(picks[0])
            if len(picks) == 1
            else self.code.value(text, self.dtype, len(picks))
        )

    def spread(self, lanes: int) -> Val:
        """A scalar in each of `lanes` lanes; a vector as it is."""
        if self.lanes == lanes:
            return self
        text = f"insertelement {type_of(self.dtype, lanes)} poison, {self}, i32 0"
        return self.code.value(text, self.dtype, lanes).shuffle([0] * lanes)

    def any(self) -> Val:
        bits = self.code.temporary(f"bitcast {self} to i{self.lanes}")
        return self.code.value(f"icmp ne i{self.lanes} {bits}, 0", BOOL)


class Code:
    """The body of one function."""

    def __init__(self, vector_bytes: int) -> None:
        self.vector_bytes = vector_bytes  # of the processor that it is for
        self.locals: list[str] = []
        self.lines: list[str] = []
        self.failure = "ret i32 1"
        self.declarations: set[str] = set()
        self.block = "entry"
        self._count = 0

    def name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def declare(self, signature: str) -> None:
        self.declarations.add(f"declare {signature}")

    def temporary(self, instruction: str) -> str:
        name = self.name("%v")
        self.lines.append(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: DType, lanes: int = 1) -> Val:
        return Val(self, self.temporary(instruction), dtype, lanes)

    def literal(self, number: Any, dtype: DType = INDEX, lanes: int = 1) -> Val:
        if dtype.kind == "f":
            text = "0x" + np.array(dtype.type(number), ">f8").tobytes().hex()
        else:
            text = str(int(number))
        return Val(self, text if lanes == 1 else f"splat ({type_of(dtype)} {text})", dtype, lanes)

    def index(self, i: Val | int) -> Val:
        return i if isinstance(i, Val) else self.literal(i)

    def vector(self, elements: Sequence[Val]) -> Val:
        if len(elements) == 1:
            return elements[0]
        result = Val(self, "poison", elements[0].dtype, len(elements))
        for i, element in enumerate(elements):
            result = result.then(f"insertelement {result}, {element}, i32 {i}")
        return result

    def offset(self, pointer: str, dtype: DType, count: Val | int) -> str:
        if isinstance(count, int) and not count:
            return pointer
        amount = count if isinstance(count, Val) else f"i64 {count}"
        return self.temporary(f"getelementptr {type_of(_stored(dtype))}, ptr {pointer}, {amount}")

    def load(self, pointer: str, dtype: DType, lanes: int = 1) -> Val:
        text = f"load {type_of(_stored(dtype), lanes)}, ptr {pointer}, align {dtype.itemsize}"
        return self.value(text, _stored(dtype), lanes).cast(dtype)

    def store(self, pointer: str, x: Val) -> None:
        x = x.cast(_stored(x.dtype))
        self.lines.append(f"store {x}, ptr {pointer}, align {x.dtype.itemsize}")

    def copy(self, target: str, source: str, size: int) -> None:
        self.declare("void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        self.lines.append(
            f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 0)"
        )

    def operand(self, i: int) -> str:
        """A kernel's `i`th pointer: the table holds which base it is relative to, and how far."""
        slot, distance = (
            self.load(self.offset("%operands", INDEX, 2 * i + j), INDEX) for j in (0, 1)
        )
        base = self.temporary(f"load ptr, ptr {self.offset('%bases', INDEX, slot)}")
        return self.offset(base, BYTE, distance)

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def branch(self, condition: Val, yes: str, no: str) -> None:
        self.lines.append(f"br {condition}, label %{yes}, label %{no}")

    def require(self, condition: Val) -> None:
        """Leave the kernel, for its step's `otherwise`, unless `condition` holds."""
        failed, passed = self.name("failed"), self.name("passed")
        self.branch(condition, passed, failed)
        self.start(failed)
        self.lines.append(self.failure)
        self.start(passed)

    def local(self, dtype: DType, size: int) -> str:
        """A pointer to scratch memory."""
        name = self.name("%a")
        self.locals.append(f"{name} = alloca [{size} x {type_of(_stored(dtype))}], align 64")
        return name

    def repeat(
        self,
        start: Val | int,
        stop: Val | int,
        body: Callable[[Val, list[Val]], Sequence[Val]],
        carried: Sequence[Val] = (),
    ) -> list[Val]:
        """`carried = body(i, carried)` for `i` from `start`, which must be less than `stop`."""
        first = self.index(start)
        if isinstance(start, int) and isinstance(stop, int) and stop == start + 1:
            return list(body(first, list(carried)))
        before, head, after = self.block, self.name("loop"), self.name("done")
        self.lines.append(f"br label %{head}")
        self.start(head)
        place = len(self.lines)
        self.lines.append("")
        initial = [first, *carried]
        i, *current = phis = [Val(self, self.name("%p"), x.dtype, x.lanes) for x in initial]
        updated = list(body(i, current))
        following = i + 1
        self.branch(following < stop, head, after)
        self.lines[place] = "\n".join(
            f"{phi.name} = phi {phi.type} [{old.name}, %{before}], [{new.name}, %{self.block}]"
            for phi, old, new in zip(phis, initial, [following, *updated])
        )
        self.start(after)
        return updated

    def each(self, start: Val | int, stop: Val | int, body: Callable[[Val], object]) -> None:
        """The same, with nothing carried."""

        def step(i: Val, _: object) -> list[Val]:
            body(i)
            return []

        self.repeat(start, stop, step)

    def when(self, condition: Val, body: Callable[[], Any], otherwise: Val | None = None) -> Any:
        """Run `body` if `condition` holds; with `otherwise`, give its value or that."""
        before, then, after = self.block, self.name("then"), self.name("after")
        self.branch(condition, then, after)
        self.start(then)
        result, last = body(), self.block
        self.lines.append(f"br label %{after}")
        self.start(after)
        if otherwise is None:
            return None
        return result.then(
            f"phi {result.type} [{result.name}, %{last}], [{otherwise.name}, %{before}]"
        )

    def share(self, count: int, parts: int, body: Callable[[Any, Any], Any]) -> None:
        """Call `body(start, stop)` for this call's part of `range(count)`, if it has any."""
        if parts == 1:
            body(0, count)
            return
        start, stop = part_of(count, parts, Val(self, "%part", INDEX))
        self.when(start < stop, lambda: body(start, stop))


def part_of(extent: int, count: int, i: Val) -> tuple[Any, Any]:
    """The start and the stop of the `i`th of `count` nearly equal parts of `range(extent)`."""
    return (0, extent) if count == 1 else (i * extent // count, (i + 1) * extent // count)


def _stored(dtype: DType) -> DType:
    return BYTE if dtype.kind == "b" else dtype
