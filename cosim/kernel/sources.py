"""Finds the functions that go into the kernel, and gives them a fingerprint that changes with any of them."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding as llvm

_OWN_PACKAGES = ("agents.", "cosim.")


def functions(entry: FunctionType) -> list[FunctionType]:
    """`entry`, and all functions that it calls directly or through others."""
    found = [entry]
    for function in found:
        called = [value for _, value in _globals(function) if isinstance(value, FunctionType)]
        found += [each for each in dict.fromkeys(called) if each not in found]
    return found


def fingerprint(entry: FunctionType, types: Mapping[str, np.dtype]) -> str:
    """A hash of all that decides the machine code: the loaded functions, their constants, the tools and the CPU."""
    parts: list[Any] = [sys.version, version("numba"), llvmlite.__version__, np.__version__, *processor(), dict(types)]
    parts.append(Path(__file__).with_name("compiler.py").read_bytes())
    for function in functions(entry):
        parts += [function.__defaults__, *_instructions(function.__code__)]
        parts += [(name, _described(value)) for name, value in _globals(function)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def processor() -> tuple[str, str, str]:
    """This computer as LLVM names it: its platform, its CPU and that CPU's features."""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _globals(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The global values that a function may read, also as attributes of gridloop's modules."""
    names = function.__code__.co_names
    for name in filter(function.__globals__.__contains__, names):
        yield name, (value := function.__globals__[name])
        if isinstance(value, ModuleType) and value.__name__.startswith(_OWN_PACKAGES):
            yield from ((each, vars(value)[each]) for each in names if each in vars(value))


def _instructions(code: CodeType) -> tuple[Any, ...]:
    return code.co_code, code.co_consts, code.co_names, code.co_varnames, code.co_argcount


def _described(value: Any) -> Any:
    if isinstance(value, FunctionType | type):
        return value.__module__, value.__qualname__, getattr(value, "_fields", None)
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    return value.__name__ if isinstance(value, ModuleType) else value
