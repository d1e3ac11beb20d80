"""Writes a class or a function as the source of a module that needs nothing of the notebook or script around it.

The module has the definition, the imports and the other definitions that it uses, and the present values of the
variables that it reads. The code around them is not run again, and nothing is pickled.
"""

import ast
import dataclasses
import datetime
import dis
import enum
import inspect
import logging
import math
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from cosim.scenario.definitions import (
    class_node,
    closure_of,
    function_node,
    functions_in,
    is_code,
    methods_behind,
    methods_of,
)

MAX_ARRAY_VALUES = 1_000_000


class NoLiteral(ValueError):
    """A value cannot be written as source."""


def standalone_source(definition: Any) -> tuple[str, str]:
    """The module's source, and the definition's name in it. Raises ValueError with the cause."""
    module = _Module(definition.__module__)
    name = module.expression(definition)
    return "\n".join(["from __future__ import annotations\n", *module.submodules, *module.statements, ""]), name


class _Module:
    """The statements of the new module, in an order in which they can be run."""

    def __init__(self, home: str) -> None:
        """What the module `home` or the main program defines is copied. Everything else is imported."""
        self._homes = {home, "__main__"}
        self._values: dict[str, Any] = {}
        self._defined: dict[int, str] = {}
        """The name of each definition that was copied, by its `id`."""
        self.statements: list[str] = []
        self.submodules: dict[str, None] = {}

    def expression(self, value: Any) -> str:
        """Source that gives this value, after the statements that it needs have been added."""
        kind = type(value)
        if value is None or kind in (bool, int, str, bytes, range):
            return repr(value)
        if kind in (float, complex):
            return repr(value) if kind is float and math.isfinite(value) else f"{kind.__name__}('{value}')"
        if kind in (list, tuple, set, frozenset):
            items = list(map(self.expression, value))
            listed = f"[{', '.join(items if kind in (list, tuple) else sorted(items))}]"
            return listed if kind is list else f"{kind.__name__}({listed})"
        if kind is dict:
            return "{" + ", ".join(f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items()) + "}"
        if kind in (staticmethod, classmethod):
            return f"{kind.__name__}({self.expression(value.__func__)})"
        if isinstance(value, ModuleType):
            return self._imported(value.__name__)
        if self._is_own(value):
            return self._defined.get(id(value)) or self._define(value)
        home, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
        if isinstance(home, str) and isinstance(name, str) and getattr(sys.modules.get(home), name, None) is value:
            return f"{self._imported(home)}.{name}"
        return self._instance(value)

    def _instance(self, value: Any) -> str:
        def call(function: Any, *arguments: Any, **named: Any) -> str:
            given = [*map(self.expression, arguments), *(f"{k}={self.expression(v)}" for k, v in named.items())]
            return f"{self.expression(function)}({', '.join(given)})"

        match value:
            case enum.Enum():
                return call(type(value), value.value)
            case np.ndarray() | np.generic() if value.dtype.kind in "biufcUO" and value.size <= MAX_ARRAY_VALUES:
                return f"{call(np.array, value.ravel().tolist(), value.dtype.str)}.reshape({value.shape})[()]"
            case pd.DatetimeIndex():
                times = call(pd.to_datetime, value.as_unit("ns").asi8.tolist(), utc=value.tz is not None)
                return f"{times}.tz_convert({str(value.tz)!r})" if value.tz else times
            case pd.Index():
                return call(pd.Index, value.tolist())
            case pd.Series():
                return call(pd.Series, value.to_numpy(), value.index, name=value.name)
            case pd.DataFrame() if value.columns.is_unique:
                return call(pd.DataFrame, {name: value[name].to_numpy() for name in value}, value.index)
            case pd.Timestamp():
                return call(pd.Timestamp, value.value, tz=value.tz and str(value.tz))
            case pd.Timedelta():
                return call(pd.Timedelta, value.value)
            case ZoneInfo():
                return call(ZoneInfo, value.key)
            case datetime.date() | datetime.time() | datetime.timedelta() | datetime.timezone():
                self.submodules["import datetime as _datetime, zoneinfo as _zoneinfo"] = None
                return repr(value).replace("datetime.", "_datetime.").replace("zoneinfo.", "_zoneinfo.")
            case PurePath():
                return call(Path, str(Path(value).absolute() if Path(value).exists() else value))
            case logging.Logger():
                return call(logging.getLogger, value.name)
            case tuple() if hasattr(value, "_fields"):
                return call(type(value), *value)
        if dataclasses.is_dataclass(value) and all(field.init for field in dataclasses.fields(value)):
            return call(type(value), **{field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
        raise NoLiteral(f"a {type(value).__name__} cannot be written into a file")

    def _is_own(self, value: Any) -> bool:
        is_definition = isinstance(value, type) or (callable(value) and isinstance(inspect.unwrap(value), FunctionType))
        if not is_definition or inspect.ismethod(value):
            return False
        return value.__module__ in self._homes or "<" in value.__qualname__

    def _imported(self, module: str) -> str:
        if module in self._homes:
            raise NoLiteral(f"the module {module} cannot be imported on its own")
        alias = f"_{module.replace('.', '_').lstrip('_')}"
        self._bind(alias, sys.modules[module])
        return alias

    def _bind(self, name: str, value: Any) -> None:
        """Gives `name` this value in the new module."""
        if name in self._values:
            if self._values[name] is not value:
                raise ValueError(f"it uses two different things that are both named {name}; rename one")
            return None
        if isinstance(value, ModuleType) and value.__name__ not in self._homes:
            self._values[name] = value
            self.statements.append(f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else ""))
            return None
        try:
            source = self.expression(value)
        except NoLiteral as error:
            raise NoLiteral(f"it uses the variable {name}, and {error}") from None
        if name in self._values:
            return self._bind(name, value)
        self._values[name] = value
        home, _, original = source.partition(".")
        if original == name and isinstance(module := self._values.get(home), ModuleType):
            return self.statements.append(f"from {module.__name__} import {name}")
        return self.statements.append(f"{name} = {source}")

    def _define(self, value: Any) -> str:
        """Adds a class or a function with all that it uses, and returns its name."""
        functions = methods_of(value) if isinstance(value, type) else functions_in(value)
        home = functions[0].__globals__ if functions else getattr(sys.modules.get(value.__module__), "__dict__", {})
        scope = ChainMap(*map(closure_of, functions), home)
        name = value.__name__ if value.__name__.isidentifier() else "function"
        # If the name has since been given to a newer definition, this one is renamed, unless it is the first copied.
        while name in self._values or (self._defined and scope.get(name, value) is not value):
            name += "_"
        self._values[name], self._defined[id(value)] = value, name
        node = self._class(value, name) if isinstance(value, type) else self._function(value, name)
        source = ast.unparse(node)
        try:
            code = compile(f"from __future__ import annotations\n{source}", name, "exec")
        except SyntaxError as error:
            raise ValueError(f"{value.__name__} cannot stand on its own: {error.msg}") from None
        if any(isinstance(each, ast.ImportFrom) and each.level for each in ast.walk(node)):
            raise ValueError(f"{value.__name__} has a relative import")
        # A dataclass reads its annotations.
        for each in (each.annotation for each in ast.walk(node) if isinstance(each, ast.AnnAssign)):
            for used in (part.id for part in ast.walk(each) if isinstance(part, ast.Name) and part.id in scope):
                with suppress(NoLiteral):
                    self._bind(used, scope[used])
        reads = [(used, at_once) for used, at_once in _names_read(code) if used in scope and used != name]
        for used in (used for used, at_once in reads if at_once):
            self._bind(used, scope[used])
        self.statements.append(f"\n\n{source}\n\n")
        for used, _ in reads:
            self._bind(used, scope[used])
        self._import_submodules(node, scope)
        return name

    def _function(self, value: Any, name: str) -> ast.AST:
        node = function_node(function := functions_in(value)[0])
        self._set_defaults(node, function)
        if isinstance(node, ast.Lambda):
            return ast.parse(f"{name} = {ast.unparse(node)}")
        node.name = name
        if function is value:  # No decorator has wrapped this very object.
            node.decorator_list = []
        return node

    def _class(self, owner: type, name: str) -> ast.AST:
        """The class as it is now: with its real bases, and with the attributes that were set after its definition."""
        methods = methods_of(owner)
        generated = dataclasses.is_dataclass(owner) or issubclass(owner, tuple) or type(owner).__name__ not in _PLAIN
        node = class_node(owner) if methods or generated else _statement(f"class {name}: pass")
        node.name = name
        if generated:
            return node
        node.decorator_list = []  # What they did is among its attributes.
        node.bases = [self._node(base) for base in owner.__bases__ if base is not object]
        for statement in node.body:
            if isinstance(statement, ast.FunctionDef) and not statement.decorator_list:
                for method in (each for each in methods if each.__name__ == statement.name):
                    self._set_defaults(statement, method)
        assigned = {
            each.id
            for statement in node.body
            for each in ast.walk(statement)
            if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
        } | {statement.name for statement in node.body if isinstance(statement, ast.ClassDef)}
        for key, value in vars(owner).items():
            if methods_behind(value, owner) or (key.startswith(("__", "_abc_")) and not inspect.isfunction(value)):
                continue
            if is_code(value) and (key in assigned or inspect.ismemberdescriptor(value)):
                continue
            try:
                self._assign(node, key, self._node(value))
            except NoLiteral as error:
                if key not in assigned:
                    raise NoLiteral(f"it uses {owner.__name__}.{key}, and {error}") from None
        return node

    @staticmethod
    def _assign(node: ast.ClassDef, key: str, value: ast.expr) -> None:
        for statement in reversed(node.body):
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                if list(map(ast.unparse, targets)) == [key]:
                    statement.value = value
                    return
        node.body.append(_statement(f"{key} = {ast.unparse(value)}"))

    def _set_defaults(self, node: ast.FunctionDef | ast.Lambda, function: FunctionType) -> None:
        """Default arguments keep their values, also if the variables that gave them have changed since."""
        for place, value in zip(range(len(node.args.defaults)), function.__defaults__ or (), strict=False):
            with suppress(NoLiteral):
                node.args.defaults[place] = self._node(value)
        for place, argument in enumerate(node.args.kwonlyargs):
            with suppress(NoLiteral, KeyError):
                node.args.kw_defaults[place] = self._node((function.__kwdefaults__ or {})[argument.arg])

    def _node(self, value: Any) -> ast.expr:
        return ast.parse(self.expression(value), mode="eval").body

    def _import_submodules(self, node: ast.AST, scope: Mapping[str, Any]) -> None:
        """`import a.b` binds only `a`, so each `a.b` in the code that is a module is imported too."""
        for attribute in (each for each in ast.walk(node) if isinstance(each, ast.Attribute)):
            first, _, rest = ast.unparse(attribute).partition(".")
            if isinstance(module := scope.get(first), ModuleType) and f"{module.__name__}.{rest}" in sys.modules:
                self.submodules[f"import {module.__name__}.{rest}"] = None


_PLAIN = ("type", "ABCMeta")
"""The metaclasses that leave a class's attributes as they were written."""


def _statement(source: str) -> Any:
    return ast.parse(source).body[0]


def _names_read(code: CodeType, at_once: bool = True) -> Iterator[tuple[str, bool]]:
    """The global names that code reads, each with whether it is read while the definition itself runs."""
    stored = {"__name__", "__annotations__"}
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_NAME":
            stored.add(instruction.argval)
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and instruction.argval not in stored:
            yield instruction.argval, at_once
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        is_function = bool(inner.co_flags & inspect.CO_OPTIMIZED) and not inner.co_name.endswith(("comp>", "expr>"))
        yield from _names_read(inner, at_once and not is_function)
