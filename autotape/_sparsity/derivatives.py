"""`sparse_jacobian` and its kin."""

from typing import Any

from autotape._autodiff.boundary import Argnums
from autotape._autodiff.transforms import grad
from autotape._autodiff.wrappers import transform, whole
from autotape._core.types import Func, Nest
from autotape._function.function import Function
from autotape._sparsity.passes import Call
from autotape._sparsity.plans import Detected, Given
from autotape._sparsity.surveys import Survey


def _derivative(fun: Func, argnums: Argnums, sparsity: Any, is_hessian: bool) -> Func:
    unbound = getattr(fun, "__func__", fun)
    backend = unbound.backend if isinstance(unbound, Function) else None
    options = grad(fun, argnums) if is_hessian else fun, argnums, is_hessian, backend
    return Detected(*options) if sparsity is None else Given(sparsity, *options)


@transform
def sparse_jacobian(fun: Func, argnums: Argnums = 0, *, sparsity: Any = None) -> Func:
    """The Jacobian of `fun` as a `scipy.sparse.csr_array`, of shape `(fun(x).size, x.size)`.

    The pattern is found and coloured once, and again if `fun` takes another path or indexes other
    elements. `sparsity` is a pattern to use instead, which a random probe checks at every call. If
    `fun` is compiled, so are the passes.

    >>> at.sparse_jacobian(lambda x: x[1:] * x[:-1])(np.array([1.0, 2.0, 3.0])).toarray()
    array([[2., 1., 0.],
           [0., 3., 2.]])
    """
    return _derivative(fun, argnums, sparsity, is_hessian=False)


@transform
def sparse_hessian(fun: Func, argnums: Argnums = 0, *, sparsity: Any = None) -> Func:
    """The Hessian of the scalar `fun`, as `sparse_jacobian` gives a Jacobian.

    One triangle is enough for `sparsity`.
    """
    return _derivative(fun, argnums, sparsity, is_hessian=True)


@whole
def jacobian_sparsity(fun: Func, x: Nest) -> Any:
    """Where the Jacobian of `fun` can be nonzero, as a boolean `scipy.sparse.csr_array`.

    It holds for every argument that takes the path that `x` takes, and indexes the same elements.
    """
    return Survey(Call(fun, 0, (x,), {})).pattern(is_symmetric=False)


@whole
def hessian_sparsity(fun: Func, x: Nest) -> Any:
    """Where the Hessian of the scalar `fun` can be nonzero; see `jacobian_sparsity`."""
    return Survey(Call(grad(fun), 0, (x,), {})).pattern(is_symmetric=True)
