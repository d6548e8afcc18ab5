"""`scipy.sparse.linalg`: iterative solves, differentiated at the solution."""

import functools
import inspect
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from autotape._autodiff.boundary import fresh
from autotape._autodiff.pullbacks import pull_back
from autotape._compiler.control_ops.shared import push_through
from autotape._compiler.graph import GRAPH, Graph, maps
from autotape._core import ShapeError, Spec
from autotape._core.context import is_transforming, no_scopes
from autotape._core.execute import execute
from autotape._core.rich import bare
from autotape._core.shapes import spec_of
from autotape._core.types import Array, Arrays, Data, Flags, Func, Result, Tangents
from autotape._ops import primitives as ops
from autotape._ops.families import general
from autotape._ops.parameters import among, takes
from autotape.numpy._borrowing import subclass_of
from autotape.numpy._conversion import array
from autotape.numpy._counterparts import stands_in_for
from autotape.numpy._extending import extends
from autotape.scipy._solvers import functions
from autotape.scipy._solvers.functions import Callee, Problem, plain, untensored
from autotape.scipy._solvers.searches import cannot_stage
from autotape.scipy._sparse.matrix import as_sparse

_METHODS = ("bicgstab", "cg", "gmres")
_SETTINGS = "rtol atol maxiter restart"
_UNFINISHED = (
    "a derivative was taken through an iteration that did not converge, or its own iteration did "
    "not. Raise `maxiter`, or use a preconditioner or a direct solve."
)


def _iterate(
    b: Data, x0: Data, *constants: Data, function: Callee, method: str, options: Any, M: Any
) -> tuple[Data, Data]:
    run = functions.checked_runner(function)

    def times(x: Data) -> Data:
        return np.array(run(np.ravel(x).astype(b.dtype, copy=False), *constants)[0])

    matrix = linalg.LinearOperator((len(b), len(b)), times, dtype=b.dtype)
    with no_scopes():  # a preconditioner may read tensors
        x, info = getattr(linalg, method)(matrix, b, x0, **dict(options), M=M)
    return np.array(x, b.dtype), np.intp(info)


def _again(right: Array, info: Array, constants: Arrays, **p: Any) -> Array:
    """The solve of a derivative, whose scale has nothing to do with `atol`."""
    p["options"] = tuple(pair for pair in p["options"] if pair[0] != "atol")
    x, own = iterated(right, ops.zeros(right), *constants, **p)
    return ops.warn_where(x, (info != 0) | (own != 0), message=_UNFINISHED)


def _jvp(t: Tangents, out: Any, b: Array, x0: Array, *constants: Array, **p: Any) -> Result:
    change = ops.zeros(b) if t[0] is None else t[0]
    if any(x is not None for x in t[2:]):
        change = change - push_through(p["function"], [out[0], *constants], [None, *t[2:]])[1][0]
    return _again(change, out[1], constants, **p), None


def _vjp(g: Any, wanted: Flags, out: Any, b: Array, x0: Array, *constants: Array, **p: Any) -> Any:
    function, x = p["function"], out[0]

    def transposed(y: Array, *given: Array) -> list[Array]:
        flags = [True, *[False] * len(given)]
        return pull_back(function.replay, [ops.zeros(y), *given], flags, [y])[:1]

    p["function"] = functions.derived(function, transposed, list(map(spec_of, (b, *constants))))
    adjoint = _again(g[0], out[1], constants, **p)
    pulled = pull_back(function.replay, [x, *constants], [False, *wanted[2:]], [-adjoint])
    return [adjoint if wanted[0] else None, *pulled]


def _fits(b: Spec, x0: Spec, *constants: Spec, function: Graph, **_: object) -> bool:
    return b == x0 and b.ndim == 1 and maps(function, [b, *constants], [b])


# The solution, and SciPy's `info`. One with a preconditioner `M` cannot be saved.
iterated = general(
    "iterated_solve",
    _iterate,
    takes(
        *(1, 1, ...),
        function=GRAPH,
        method=among(*_METHODS),
        options=functions.settings_among(_SETTINGS),
        M=among(None),
        fits=_fits,
    ),
    infer=lambda b, *others, **params: (Spec(b.shape, b.dtype), spec_of(np.intp(0))),
    jvp=_jvp,
    vjp=_vjp,
    batch=functions.one_by_one,
)


def _new_operator(cls: type, *args: Any, **kwargs: Any) -> Any:
    if cls is not _Operator:
        return linalg.LinearOperator.__new__(cls)
    given = dict(zip(("shape", "matvec", "rmatvec", "matmat", "dtype"), args)) | kwargs
    if is_transforming() and given.get("dtype") is None:  # SciPy would convert a trial product
        given["dtype"] = array(given["matvec"](np.zeros(given["shape"][1]))).dtype
    made = linalg.LinearOperator(**given)
    made.on_tensors = given["matvec"]
    return made


_Operator = subclass_of(linalg.LinearOperator, {"__new__": _new_operator})
stands_in_for(linalg.LinearOperator)(_Operator)


def _times(operator: Any) -> Func:
    if isinstance(operator, linalg.LinearOperator):
        # `_matvec` is what SciPy asks a subclass to define, and converts nothing.
        return getattr(operator, "on_tensors", None) or operator._matvec
    return (as_sparse(operator) if sparse.issparse(operator) else array(bare(operator))).__matmul__


@extends(linalg.aslinearoperator)
def aslinearoperator(A: Any) -> Any:
    return _Operator(A.shape, _times(A), dtype=A.dtype)


def _for_scipy(operator: Any) -> Any:
    """With the values that it has now, whoever follows them."""
    if operator is None:
        return None
    if isinstance(operator, linalg.LinearOperator):
        times = _times(operator)
        return linalg.LinearOperator(
            operator.shape, lambda x: plain(times(x)), dtype=operator.dtype
        )
    if not sparse.issparse(operator):
        return linalg.aslinearoperator(plain(bare(operator)))
    values, *places = as_sparse(operator).entries
    return linalg.aslinearoperator(sparse.csr_array((plain(values), places), operator.shape))


def _differentiable(solver: Func) -> Func:
    @functools.wraps(solver)
    def solve(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(solver).bind(*args, **kwargs).arguments
        A, b, M = given["A"], given["b"], given.get("M")
        problem, for_scipy = Problem(_times(A), ()), dict[str, Any]()

        def scipys_call() -> Any:
            for_scipy.update(A=_for_scipy(A), M=_for_scipy(M))
            return solver(**{name: untensored(x) for name, x in given.items()} | for_scipy)

        if problem.solve_now(scipys_call):
            return problem.solution
        if problem.solution is None and M is not None:
            raise cannot_stage(f"{solver.__name__} with a preconditioner", "leave `M` out")
        if array(b).size != A.shape[0] or A.shape[0] != A.shape[1]:
            raise ShapeError(f"a matrix of shape {A.shape} does not fit a side of {np.shape(b)}")
        b = np.ravel(array(b))
        b = ops.cast(b, ops.linalg_dtype(np.result_type(b.dtype, A.dtype)))
        is_solved = problem.solution and not problem.solution[1]
        start = problem.solution[0] if is_solved else given.get("x0")
        start = ops.zeros(b) if start is None else ops.cast(np.ravel(array(start)), b.dtype)
        function, constants = problem.closed(
            lambda times, _, x: ops.cast(np.ravel(array(times(fresh(x)))), b.dtype), start
        )
        options = {name: given[name] for name in _SETTINGS.split() if name in given}
        params = {"method": solver.__name__, "options": functions.as_pairs(options)}
        params |= {"function": function, "M": for_scipy.get("M")}
        x, info = execute(iterated, (b, start, *constants), params)
        return x, info if problem.solution is None else problem.solution[1]

    solve.__module__ = "autotape.scipy.sparse.linalg"  # where pickle finds it
    return solve


for _name in _METHODS:
    stands_in_for(getattr(linalg, _name))(_differentiable(getattr(linalg, _name)))
