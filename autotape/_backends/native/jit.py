"""Machine code for the host's processor, compiled once for each distinct kernel."""

import ctypes
import threading
from collections.abc import Callable, Iterable
from functools import cache, wraps
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from llvmlite import binding as llvm

from autotape._backends.native.ir import Code
from autotape._backends.native.symbols import undefined_symbols
from autotape._core import StateError

_lock = threading.Lock()
_making = threading.RLock()

T = TypeVar("T")


def once(make: Callable[[], T]) -> Callable[[], T]:
    """Under `cache` alone two threads might each make one, and the loser's code would be freed."""
    made = cache(make)

    @wraps(make, updated=())
    def get() -> T:
        with _making:
            return made()

    return get


class Kernel(Protocol):
    """A hashable description of `i32 kernel(ptr bases, ptr operands, i64 part)`."""

    @property
    def parts(self) -> int: ...
    def emit(self, code: Code) -> None: ...


class Compiled:
    """A function's address, which is valid while this object lives."""

    def __init__(self, engine: Any, name: str) -> None:
        self.engine, self.address = engine, engine.get_function_address(name)


_compiled = WeakValueDictionary[Kernel, Compiled]()


@cache
def _host() -> tuple[Any, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some systems; the name implies them
        features = ""
    return llvm.Target.from_triple(llvm.get_process_triple()), llvm.get_host_cpu_name(), features


def _vector_bytes() -> int:
    return 64 if "+avx512f" in _host()[2] else 32  # on Arm, two registers at a time


def _machine() -> Any:
    target, cpu, features = _host()
    return target.create_target_machine(cpu, features, opt=2, jit=True)


def _engine(machine: Any) -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@cache
def _open_process() -> None:
    """LLVM looks for symbols in this process only once an engine has been made."""
    with _lock:
        _engine(_machine())


def resolves(symbol: str) -> bool:
    _open_process()
    return llvm.address_of_symbol(symbol) is not None


def pointer_to(address: int | None) -> str:
    return f"inttoptr (i64 {address} to ptr)"


def python_api(names: str) -> dict[str, str]:
    """A pointer, in IR, to each of these functions of Python's C API."""
    functions = {name: getattr(ctypes.pythonapi, name) for name in names.split()}
    return {
        name: pointer_to(ctypes.cast(f, ctypes.c_void_p).value) for name, f in functions.items()
    }


def _optimise(module: Any, machine: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)


def object_file(text: str, machine: Any, optimises: bool = False) -> bytes:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    if optimises:
        _optimise(module, machine)
    return machine.emit_object(module)


def compile_module(text: str, names: Iterable[str], optimises: bool = False) -> list[Compiled]:
    with _lock:
        image = object_file(text, machine := _machine(), optimises)
    # LLVM would leave a call to nowhere. The IR does not show them all: it adds calls of its own.
    if missing := sorted(name for name in undefined_symbols(image) if not resolves(name)):
        raise StateError(
            f"the native backend needs {', '.join(missing)}, which this system's C library does "
            'not export. Compile this function with backend="numpy".'
        )
    with _lock:
        engine = _engine(machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(image))
        engine.finalize_object()
        return [Compiled(engine, name) for name in names]


def module_text(kernels: Iterable[Kernel], vector_bytes: int) -> str:
    """The IR of functions called `k0`, `k1` and so on."""
    declarations, lines = set(), []
    for i, kernel in enumerate(kernels):
        kernel.emit(code := Code(vector_bytes))
        declarations |= code.declarations
        header = f"define i32 @k{i}(ptr %bases, ptr %operands, i64 %part) nounwind {{"
        lines += [header, "entry:", *code.locals, *code.lines, "ret i32 0", "}"]
    return "\n".join([*sorted(declarations), *lines])


def compile_kernels(kernels: Iterable[Kernel]) -> dict[Kernel, Compiled]:
    found = {kernel: _compiled.get(kernel) for kernel in kernels}
    for optimises in (False, True):
        missing = [
            x for x, done in found.items() if not done and hasattr(x, "is_optimised") == optimises
        ]
        if missing:
            text, names = (
                module_text(missing, _vector_bytes()),
                [f"k{i}" for i in range(len(missing))],
            )
            for kernel, compiled in zip(missing, compile_module(text, names, optimises)):
                found[kernel] = _compiled[kernel] = compiled
    return {kernel: compiled for kernel, compiled in found.items() if compiled}
