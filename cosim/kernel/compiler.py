"""Compiles the kernel with numba into an object file that needs only the C math library. Run it as a program.

It has a process of its own, so that a run never imports numba, and numba's settings there do not change the kernel.
Floating-point operations are neither reordered nor fused. The argument is a module with `run_stages` and `TYPES`.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer
from numba.extending import lower_builtin, models, overload, overload_method, register_jitable, register_model

from agents.grid import portable
from cosim.kernel import sources, stages
from cosim.kernel.machine_code import target_machine
from cosim.kernel.workspace import ADDRESS, LENGTH, SLOTS

OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
"""No memory management, and division by zero as in NumPy."""
C_LIBRARY = {"atan2", "exp", "expm1", "pow", "rint", "sqrt"}
# numba's own wrapper would report an error through Python's C API. This one returns -1.
_C_FUNCTION = """
define i64 @{symbol}(ptr %arrays, i64 %stage) {{
  %result = alloca i64
  %error = alloca ptr
  %status = call i32 @"{name}"(ptr %result, ptr %error, ptr %arrays, i64 %stage)
  %value = load i64, ptr %result
  %ok = icmp eq i32 %status, 0
  %answer = select i1 %ok, i64 %value, i64 -1
  ret i64 %answer
}}
"""


class WorkspaceType(types.Type):
    """A `Workspace` in compiled code: the address of its table."""


WORKSPACE = WorkspaceType("Workspace")
register_model(WorkspaceType)(models.OpaqueModel)
TYPES: dict[str, np.dtype] = {}
"""The element types of the workspace arrays of the kernel that is being compiled."""


@infer
class _ArrayByName(AbstractTemplate):
    key = "static_getitem"

    def generic(self, args: Any, kws: Any) -> Any:
        workspace, name = args
        if workspace == WORKSPACE:
            return numba.from_dtype(TYPES[name])[::1](workspace, types.literal(name))
        return None


@lower_builtin("static_getitem", WorkspaceType, types.StringLiteral)
def _array_by_name(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    slot, table = list(TYPES).index(args[1]), builder.bitcast(args[0], ir.IntType(64).as_pointer())
    address, length = (builder.load(cgutils.gep(builder, table, row * SLOTS + slot)) for row in (ADDRESS, LENGTH))
    array = context.make_array(signature.return_type)(context, builder)
    size = context.get_constant(types.intp, TYPES[args[1]].itemsize)
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()


@overload_method(types.Float, "clip", jit_options=OPTIONS)
def _clip(x: Any, min: Any = -np.inf, max: Any = np.inf) -> Any:
    def clip(x: Any, min: Any = -np.inf, max: Any = np.inf) -> Any:
        x = min if x < min or min != min else x
        return max if x > max or max != max else x

    return clip


@overload_method(types.Float, "sum", jit_options=OPTIONS)
def _sum(x: Any, axis: Any) -> Any:
    def of_one_element(x: Any, axis: Any) -> Any:
        return x

    return of_one_element


def _replaces(function: Callable[..., Any]) -> Callable[[Any], None]:
    """Compile the decorated function wherever `function` is called."""
    return lambda loop: overload(function, jit_options=OPTIONS, strict=False)(lambda *args: loop)


@_replaces(portable.where)
def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false


@_replaces(portable.inner)
def _inner(x: Any, y: Any) -> float:
    real = imag = 0.0
    for k in range(len(x)):
        real += x[k].real * y[k].real
        imag += x[k].imag * y[k].imag
    return real + imag


@_replaces(portable.assign)
def _assign(out: Any, x: Any) -> None:
    for k in range(len(out)):
        out[k] = x[k]


@_replaces(portable.add_scaled)
def _add_scaled(out: Any, x: Any, factor: float, y: Any) -> None:
    for k in range(len(out)):
        out[k] = complex(x[k].real + factor * y[k].real, x[k].imag + factor * y[k].imag)


@_replaces(portable.multiply)
def _multiply(out: Any, x: Any, weights: Any) -> None:
    for k in range(len(out)):
        out[k] = complex(x[k].real * weights[k], x[k].imag * weights[k])


@_replaces(portable.fill)
def _fill(out: Any, value: float) -> None:
    for k in range(len(out)):
        out[k] = value


_LINKED = types.ExternalFunction(stages.__name__, types.int64(WORKSPACE, types.int64))


@_replaces(stages.run_stages)
def _linked_stages(arrays: Any, stage: int) -> Any:
    """Another kernel calls the machine code of the main one."""
    return _LINKED(arrays, stage)


def object_code(kernel: ModuleType) -> bytes:
    """The object file. Its function has the module's name, and is `run_stages` with the C calling convention."""
    run_stages, symbol = kernel.run_stages, kernel.__name__
    TYPES.update(kernel.TYPES)
    llvm.add_symbol(stages.__name__, 1)  # numba links what it compiles, although nothing runs it here.
    for function in sources.functions(run_stages)[1:]:
        if function.__module__ != portable.__name__ and function is not stages.run_stages:
            register_jitable(**OPTIONS)(function)
    signature = WORKSPACE, types.int64
    compiled = numba.njit(signature, **OPTIONS)(run_stages)
    name = compiled.overloads[signature].fndesc.llvm_func_name
    module = llvm.parse_assembly(compiled.inspect_llvm(signature) + _C_FUNCTION.format(symbol=symbol, name=name))
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    machine = target_machine()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    needed = {each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")}
    if needed - C_LIBRARY - {stages.__name__}:
        raise TypeError(f"the kernel calls {sorted(needed - C_LIBRARY)}; it can only call the C math library")
    return machine.emit_object(module)


if __name__ == "__main__":
    asked = import_module(sys.argv[1])
    sys.stdout.buffer.write(sources.fingerprint(asked.run_stages, asked.TYPES).encode() + object_code(asked))
