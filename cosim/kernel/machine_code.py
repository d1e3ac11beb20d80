"""The kernel's machine code: compiled once, kept under its fingerprint, and loaded without numba."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from types import ModuleType

from llvmlite import binding as llvm

from cosim.core.cache import CACHE_VARIABLE, cache_root, read_cached, write_cached
from cosim.kernel import sources, stages

PROGRESS_S, COMPILE_DEADLINE_S = 5, 600
BESIDE_THE_SOURCE = Path(__file__).with_name("__pycache__")
"""A copy here serves every user of an install, such as a container image."""

Entry = Callable[[int, int], int]


@cache
def compiled_stages(kernel: ModuleType = stages) -> Entry:
    """A module's `run_stages` as machine code, for a `Workspace.address`. The first call on a computer compiles it."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    for each in dict.fromkeys((stages, kernel)):
        engine.add_object_file(llvm.ObjectFileRef.from_data(object_code(each)))
    engine.finalize_object()
    # It keeps the GIL: on a short call, getting that back from a busy thread would take longer than the call.
    signature = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
    entry = signature(engine.get_function_address(kernel.__name__))

    def run(address: int, stage: int, _owner_of_the_code: object = engine) -> int:
        if (stage := entry(address, stage)) < 0:
            raise RuntimeError("a function of the compiled kernel has raised an error")
        return stage

    return run


def target_machine() -> llvm.TargetMachine:
    """LLVM's code generator for this computer."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = sources.processor()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)


def object_code(kernel: ModuleType = stages) -> bytes:
    """The kernel's object file, from the cache if it is there. Of several processes, only one compiles it."""
    key = sources.fingerprint(kernel.run_stages, kernel.TYPES)
    paths = [folder / f"kernel-{key}.o" for folder in (cache_root() / "kernel", BESIDE_THE_SOURCE)]
    if code := _stored(paths):
        return code
    from filelock import FileLock

    with ExitStack() as held:
        with suppress(OSError):  # Without the lock, the worst that happens is that two processes compile.
            held.enter_context(FileLock(paths[0].with_suffix(".lock"), timeout=COMPILE_DEADLINE_S))
        if code := _stored(paths):
            return code
        code = _compile(key, kernel)
        for path in paths:
            write_cached(path, code)
    if not _stored(paths):
        _show(f"{paths[0].parent} cannot be written, so each start compiles; set {CACHE_VARIABLE} to another folder.")
    return code


def _stored(paths: list[Path]) -> bytes | None:
    return next(filter(None, map(read_cached, paths)), None)


def _compile(key: str, kernel: ModuleType) -> bytes:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    # The compiler optimises the whole kernel at the end, which is quicker than each function on its own.
    environment |= {
        "NUMBA_OPT": "0",
        "NUMBA_COLOR_SCHEME": "no_color",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    command = [sys.executable, "-P", "-m", "cosim.kernel.compiler", kernel.__name__]
    _show(f"Compiling the {kernel.TITLE}. That is needed once, and takes about 10 seconds.")
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as compiler:
        try:
            output, errors = _with_progress(compiler)
        finally:
            compiler.kill()
    if compiler.returncode:
        raise RuntimeError(f"the kernel could not be compiled:\n{errors.decode(errors='replace')}")
    if not output.startswith(key.encode()):
        raise RuntimeError("gridloop's code has changed since this program imported it; start the program again")
    return output[len(key) :]


def _with_progress(compiler: "subprocess.Popen[bytes]") -> tuple[bytes, bytes]:
    # Whole lines also suit a log, a notebook, and a terminal that already shows a progress bar.
    for seconds in range(PROGRESS_S, COMPILE_DEADLINE_S + 1, PROGRESS_S):
        with suppress(subprocess.TimeoutExpired):
            return compiler.communicate(timeout=PROGRESS_S)
        _show(f"  still compiling after {seconds} s")
    raise TimeoutError(f"the kernel was not compiled within {COMPILE_DEADLINE_S} seconds")


def _show(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
