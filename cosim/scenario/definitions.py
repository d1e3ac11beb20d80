"""Finds the source of a class or a function: in its file, in a notebook's cell, or after `python -c`."""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any


class NoSource(ValueError):
    """Python has not kept the source, as for code that was typed at its interactive prompt."""


def functions_in(member: Any) -> list[FunctionType]:
    """The plain functions behind a function, a method, a property or a decorated one of these."""
    parts = [getattr(member, name, None) for name in ("fget", "fset", "fdel")] if isinstance(member, property) else []
    parts = parts or [getattr(member, "__func__", None) or getattr(member, "func", member)]
    return [each for each in map(inspect.unwrap, filter(callable, parts)) if isinstance(each, FunctionType)]


def methods_of(owner: type) -> list[FunctionType]:
    """The functions that were written in the body of a class."""
    return [method for member in vars(owner).values() for method in methods_behind(member, owner)]


def methods_behind(member: Any, owner: type) -> list[FunctionType]:
    """The functions of a class's body that one of its members is, or that a decorator has enclosed in it."""
    outer = functions_in(member) if is_code(member) else []
    enclosed = (value for each in outer for value in closure_of(each).values() if isinstance(value, FunctionType))
    return [each for each in (*outer, *enclosed) if each.__code__.co_qualname.split(".")[-2:-1] == [owner.__name__]]


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The variables of enclosing functions that a function uses."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    return found


def is_code(member: Any) -> bool:
    """Whether a member of a class is a method, a property or the like, and not data."""
    return callable(member) or hasattr(type(member), "__get__")


def function_node(function: FunctionType) -> ast.FunctionDef | ast.Lambda:
    """The syntax tree of a function. Raises NoSource."""
    code = function.__code__
    found = [node for node in ast.walk(_tree_of(code)) if _defines(node, code)]
    if len(found) != 1 or not isinstance(found[0], ast.FunctionDef | ast.Lambda):
        raise NoSource(f"the source of {function.__name__} was not found")
    return found[0]


def class_node(owner: type) -> ast.ClassDef:
    """The syntax tree of a class. Raises NoSource.

    A method's code has its cell and line, and so tells a class from a later one of the same name. For a class with no
    method, the newest definition is taken.
    """
    codes = [method.__code__ for method in methods_of(owner)]
    for tree in [_tree_of(codes[0])] if codes else _trees_of_module(owner.__module__):
        for node in reversed([node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]):
            if node.name == owner.__name__ and (not codes or any(_defines(each, codes[0]) for each in ast.walk(node))):
                return node
    raise NoSource(f"the source of {owner.__name__} was not found")


def _defines(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
    if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
        return False
    return min([node.lineno, *(each.lineno for each in node.decorator_list)]) == code.co_firstlineno


def _tree_of(code: CodeType) -> ast.Module:
    return _parsed(_command() if code.co_filename == "<string>" else "".join(linecache.getlines(code.co_filename)))


def _trees_of_module(name: str) -> Iterator[ast.Module]:
    """The module's file, or a notebook's cells from the newest to the oldest."""
    namespace = getattr(sys.modules.get(name), "__dict__", {})
    file = "".join(linecache.getlines(namespace.get("__file__") or ""))
    return map(_parsed, [file] if file else [*reversed(namespace.get("_ih", ())), _command()])


def _command() -> str:
    """The program that was given to `python -c`, if any."""
    return sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-c"] else ""


def _parsed(source: str) -> ast.Module:
    with suppress(SyntaxError, ValueError):
        return ast.parse(source)
    return ast.Module([], [])
