"""Keeping a coloured pattern from call to call, and noticing when it no longer holds."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from autotape._autodiff.boundary import Argnums, deliver
from autotape._core import ArgumentError, ShapeError, StateError, Tensor
from autotape._core.context import Interpreter, current
from autotape._core.types import Array, Func
from autotape._function.function import function
from autotape._sparsity.colouring import colour, colour_symmetric
from autotape._sparsity.passes import Call
from autotape._sparsity.paths import frozen
from autotape._sparsity.patterns import TooDense, canonical, most_entries, pattern_of
from autotape._sparsity.probes import doubtful_rows, missing_entry, plain, probe
from autotape._sparsity.rules import Pattern
from autotape._sparsity.surveys import Survey
from autotape.scipy._sparse.matrix import Sparse

_KEPT = 8  # plans; the one used longest ago is dropped
_TRIES = 3  # of a plan for one call


class Plan:
    def __init__(self, pattern: Pattern, is_symmetric: bool, origin: object = None) -> None:
        self.pattern, self.is_symmetric, self.origin = pattern, is_symmetric, origin
        self.colouring = (colour_symmetric if is_symmetric else colour)(pattern)
        self.passes: Func | None = None
        self.path: object = None  # that its passes took when the pattern was known to hold
        counts, shape = self.colouring.counts, pattern.shape
        if counts[0] * shape[0] + counts[1] * shape[1] > 4 * most_entries(*shape):
            raise TooDense(shape, f"it takes {sum(counts):,} passes")

    def matrix(self, values: Array) -> Any:
        if isinstance(values, Tensor):
            rows, columns = self.pattern.tocoo().coords
            return Sparse((values, rows, columns), self.pattern.shape, sparse.csr_array)
        # SciPy's constructor would check it all again, which can take as long as the passes.
        matrix, pattern = object.__new__(sparse.csr_array), self.pattern
        own = {"data": values, "indices": pattern.indices.copy(), "indptr": pattern.indptr.copy()}
        matrix.__dict__ = vars(pattern) | own
        return matrix


def _is_staged() -> bool:
    """Under a trace or `vmap` there are no values to check."""
    return any(isinstance(scope, Interpreter) for scope in current().active)


class Derivative:
    """The sparse Jacobian of `fun`, whose passes run on `backend` if there is one."""

    def __init__(
        self, fun: Func, argnums: Argnums, is_symmetric: bool, backend: str | None
    ) -> None:
        self._fun, self._argnums = fun, argnums
        self._is_symmetric, self._backend = is_symmetric, backend

    def _of_arguments(self, use: Callable[[Call], Any]) -> Func:
        """`use` as a function of the arguments of `fun`, compiled if that is."""
        fun, argnums = self._fun, self._argnums

        def passes(*args: object, **kwargs: object) -> Any:
            return use(Call(fun, argnums, args, kwargs))

        passes.__name__ = getattr(fun, "__name__", "the function")  # for warnings and counters
        return function(passes, backend=self._backend) if self._backend else passes

    @cached_property
    def _probe(self) -> Func:
        return self._of_arguments(lambda call: probe(call.push, call))

    def _call(self, args: Any, kwargs: Any) -> Call:
        return Call(self._fun, self._argnums, args, kwargs)

    def _run(self, plan: Plan, args: Any, kwargs: Any) -> tuple[Array, Any]:
        """The stored values, and the path with its indices. Sizes that do not fit give `None`."""
        if plan.passes is None:
            colouring = plan.colouring  # in a `partial`, guards would compare it at every call
            plan.passes = self._of_arguments(lambda call: call.entries(colouring))
        values, path, traced = plan.passes(*args, **kwargs)
        if isinstance(values, Tensor):
            (values,) = deliver([values], ())
        return values, path and (path, list(map(frozen, traced)))

    def _missed(
        self, plan: Plan, values: Array, args: Any, kwargs: Any, probed: Any = None
    ) -> tuple[bool, tuple[int, int] | None]:
        """Whether a probe disagrees with the values, and a missing entry that is the cause."""
        vector, product = probed or self._probe(*args, **kwargs)
        matrix = plan.matrix(plain(values))
        rows = doubtful_rows(matrix, plain(vector), plain(product))
        return bool(rows), missing_entry(self._call(args, kwargs), matrix, rows) if rows else None


class Detected(Derivative):
    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._plans: list[tuple[object, Plan]] = []  # with the shapes of their last arguments

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        shapes = [getattr(x, "shape", None) for x in args]
        if (plan := self._last_for(shapes)) and not (current().active and _is_staged()):
            values, path = self._run(plan, args, kwargs)
            if path and path == plan.path:
                is_sure = not path[0].has_dense_op
                if is_sure or not self._missed(plan, values, args, kwargs)[1]:
                    return plan.matrix(values)
        plan, values = self._afresh(args, kwargs)
        others = [pair for pair in self._plans if pair[1].origin != plan.origin]
        self._plans = [(shapes, plan), *others[: _KEPT - 1]]
        return plan.matrix(values)

    def _last_for(self, shapes: object) -> Plan | None:
        for known, plan in self._plans:
            if known == shapes:
                return plan
        return None

    def _afresh(self, args: Any, kwargs: Any) -> tuple[Plan, Array]:
        survey = Survey(self._call(args, kwargs))
        origin = survey.shape, survey.path, survey.indices
        plan = next((plan for _, plan in self._plans if plan.origin == origin), None)
        plan = plan or Plan(survey.pattern(self._is_symmetric), self._is_symmetric, origin)
        for _ in range(_TRIES):
            values, path = self._run(plan, args, kwargs)
            if path is None:
                break
            # Compiled code rounds differently, and so may sort or branch otherwise than the survey.
            if path not in (plan.path, origin[1:]) and not path[0].has_dense_op:
                own = pattern_of(path[0], path[1], survey.shape)
                if (both := plan.pattern + own).nnz > plan.pattern.nnz:
                    plan = Plan(canonical(both, plan.is_symmetric), plan.is_symmetric, origin)
                    continue
            if _is_staged():
                return plan, values
            if path[0].has_dense_op or plan.is_symmetric:
                disagrees, entry = self._missed(plan, values, args, kwargs, survey.probed)
                if entry:
                    break
                if disagrees and plan.is_symmetric:  # a custom gradient need not be a gradient
                    plan = Plan(plan.pattern, False, origin)
                    continue
            plan.path = path
            return plan, values
        raise StateError(
            "the function takes different paths for the same arguments, so it has no one pattern. "
            "Draw what is random outside it, and pass that as an argument."
        )


class Given(Derivative):
    def __init__(self, sparsity: Any, *options: Any) -> None:
        super().__init__(*options)
        given = sparsity if sparse.issparse(sparsity) else np.asarray(sparsity)
        if given.ndim != 2 or given.dtype.kind not in "biufc":
            raise ArgumentError("sparsity must be a sparse matrix, or an array with two axes")
        if self._is_symmetric and given.shape[0] != given.shape[1]:
            raise ShapeError(f"a Hessian's sparsity must be square, not of shape {given.shape}")
        pattern = sparse.csr_array(given, copy=True)
        pattern.data = np.ones(pattern.nnz, bool)  # a stored zero is part of a pattern
        self._pattern = canonical(pattern, self._is_symmetric)

    @cached_property
    def _plan(self) -> Plan:
        return Plan(self._pattern, self._is_symmetric)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if _is_staged():
            raise ArgumentError(
                "sparsity= cannot be checked inside at.function or at.vmap. Leave it out, or "
                "compile the function that is differentiated: at.sparse_jacobian(at.function(f))."
            )
        values, path = self._run(plan := self._plan, args, kwargs)
        if path is None:
            shape = Survey(self._call(args, kwargs)).shape
            raise ShapeError(
                f"sparsity has shape {self._pattern.shape}, but the derivative {shape}"
            )
        disagrees, entry = self._missed(plan, values, args, kwargs)
        if entry:
            raise ArgumentError(
                f"sparsity misses a nonzero: the one in row {entry[0]} and column {entry[1]}. Add "
                "it, or leave sparsity out to have the pattern found."
            )
        if disagrees and plan.is_symmetric:
            self._plan = Plan(self._pattern, False)
            return self(*args, **kwargs)
        return plan.matrix(values)
