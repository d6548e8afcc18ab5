"""Running a function on the native backend, and knowing that none of it went through Python."""

import autotape as at
from autotape._backends.native import compile_graph
from autotape._compiler.pipeline import optimise
from autotape._compiler.tracing import trace_flat


def compiled(f, *args, in_python=()):
    """For an `f` that returns a list. Unlike `at.function`, it never tries again eagerly."""
    graph = optimise(trace_flat(f, args))
    before = at.runtime.counters()["native_fallbacks"]
    run = compile_graph(graph)
    after = at.runtime.counters()["native_fallbacks"]
    found = {op for (op,), count in after.items() if count != before.get((op,))}
    assert found == set(in_python), found
    return run


def natively(f, *args, in_python=()):
    return list(compiled(f, *args, in_python=in_python)(*args))
