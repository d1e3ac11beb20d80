"""The part of MATLAB that case files use: assignments of numbers, matrices and arithmetic on them."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from agents.grid.arrays import Floats
from cosim.grids.errors import GridFileError

# MATPOWER's index functions: the names of their results, in order, and the values.
_INDEX_FUNCTIONS = {
    "idx_bus": (
        "PQ PV REF NONE BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN LAM_P LAM_Q MU_VMAX MU_VMIN",
        [*range(1, 5), *range(1, 18)],
    ),
    "idx_brch": (
        "F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS PF QF PT QT MU_SF MU_ST "
        "ANGMIN ANGMAX MU_ANGMIN MU_ANGMAX",
        [*range(1, 12), *range(14, 20), 12, 13, 20, 21],
    ),
    "idx_gen": (
        "GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS PMAX PMIN MU_PMAX MU_PMIN MU_QMAX MU_QMIN "
        "PC1 PC2 QC1MIN QC1MAX QC2MIN QC2MAX RAMP_AGC RAMP_10 RAMP_30 RAMP_Q APF",
        [*range(1, 11), *range(22, 26), *range(11, 22)],
    ),
    "idx_cost": ("PW_LINEAR POLYNOMIAL MODEL STARTUP SHUTDOWN NCOST COST", [1, 2, 1, 2, 3, 4, 5]),
}
_CONSTANTS = {"pi": np.pi, "Inf": np.inf, "inf": np.inf, "NaN": np.nan, "nan": np.nan, "true": 1.0, "false": 0.0}
_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    name: getattr(np, name)
    for name in ("sqrt", "abs", "exp", "log", "log10", "sin", "cos", "tan", "asin", "acos", "atan")
}
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": operator.pow}

# A continued line ends in \r, which counts as a line in messages and as a space in statements.
_SPACE = re.compile(r"[ \t\r\xa0]*")
_QUOTED = r"""(?<![\w)\]}.'])'(?:[^'\n]|'')*+'|"(?:[^"\n]|"")*+\""""
_TEXT = re.compile(_QUOTED)
_COMMENT = re.compile(rf"{_QUOTED}|[%#]|\.\.\.")
_NAME = re.compile(r"[A-Za-z]\w*(?:\.[A-Za-z]\w*)*")
_NUMBER = re.compile(r"(?:\d+(?:\.(?![*/^'])\d*)?|\.\d+)(?:[eEdD][-+]?\d+)?")
_PLAIN_ROW = re.compile(r"[-+0-9.eE \t,]++(?=[;\n\]])")
_HEADER = re.compile(r"function\b(?:\s*\[?\s*(\w+)\s*+\]?\s*+=\s*\w+(?: *\( *\))?)?")
_UNPACKING = re.compile(r"\[([\w\s,~]*+)\]\s*=\s*(idx_\w+)(?:\(\))?")
_BETWEEN = re.compile(r"[\s;,\x1a]*")
_SUM, _PRODUCT, _POWER = re.compile(r"[-+]"), re.compile(r"\.?[*/]"), re.compile(r"\.?\^")


def case_fields(text: str) -> dict[str, Any]:
    """The fields of the struct that the file returns: 2-D arrays, strings, and lists for cell arrays."""
    return _Script(_without_comments(text)).run()


def _without_comments(text: str) -> str:
    lines, opened = [], []
    for number, line in enumerate(re.split(r"\r*\n|\r", text), 1):
        if line.strip() in ("%{", "#{"):
            opened.append(number)
        if opened:
            if line.strip() in ("%}", "#}"):
                opened.pop()
            line = "%"
        mark = next((found for found in _COMMENT.finditer(line) if found[0] in ("%", "#", "...")), None)
        code = line[: mark.start()] if mark else line
        continued = mark and (mark[0] == "..." or not code.strip())
        lines.append(code + ("\r" if continued else "\n"))
    if opened:
        raise GridFileError(
            f"line {opened[0]}: this block comment is never closed; end it with %}} on a line of its own"
        )
    return "".join(lines)


class _Script:
    """A recursive-descent parser that evaluates a case file as it reads. Variables are kept by their dotted names."""

    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0
        self.variables: dict[str, Any] = {}
        self.ends: list[int] = []
        # Without a bound, a few short lines could double a matrix until memory runs out.
        self.numbers_left = 1_000_000 + 10 * len(text)

    def run(self) -> dict[str, Any]:
        self.take(_BETWEEN)
        header = self.take(_HEADER)
        if header and not header[1]:
            self.fail("not a version 2 case, which begins function mpc = NAME", "convert it with MATPOWER's savecase")
        prefix = f"{header[1] if header else 'mpc'}."
        while self.take(_BETWEEN) and self.at < len(self.text):
            try:
                with np.errstate(all="ignore", invalid="raise"):
                    self.statement()
            except RecursionError:
                self.fail("the expression is nested too deeply")
            except FloatingPointError:
                self.fail("the result is not a real number", "correct the statement")
            if self.peek() not in ";,\n":
                self.unexpected()
        return {name.removeprefix(prefix): value for name, value in self.variables.items() if name.startswith(prefix)}

    def fail(self, cause: str, remedy: str = "") -> NoReturn:
        at = min(self.at, len(self.text.rstrip()))
        line = 1 + self.text.count("\n", 0, at) + self.text.count("\r", 0, at)
        remedy = remedy or "write plain numbers instead, or load the case in MATPOWER and save it with savecase"
        raise GridFileError(f"line {line}: {cause}; {remedy}")

    def unexpected(self) -> NoReturn:
        rest = self.text[self.at : self.at + 30].split("\n")[0].strip()
        if "\0" in rest or "\ufffd" in rest:
            self.fail("the text is not UTF-8", "save the file as UTF-8")
        self.fail(f"cannot apply {rest!r}" if rest else "the statement is incomplete")

    def peek(self) -> str:
        """The next character after any spaces, or nothing at the end."""
        self.at = _SPACE.match(self.text, self.at).end()  # type: ignore[union-attr]
        return self.text[self.at : self.at + 1]

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self.peek()
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self.at += found
        return found

    def expect(self, character: str) -> None:
        if not self.skip(character):
            self.unexpected()

    def count_numbers(self, count: float) -> None:
        self.numbers_left -= int(min(count, 1e18))
        if self.numbers_left < 0:
            self.fail("the statements compute far more numbers than the file holds")

    def statement(self) -> None:
        start = self.at
        if (unpacking := self.take(_UNPACKING)) and unpacking[2] in _INDEX_FUNCTIONS:
            return self.define(unpacking[1].replace(",", " ").split(), _INDEX_FUNCTIONS[unpacking[2]][1])
        name = found[0] if not unpacking and (found := self.take(_NAME)) else ""
        if name == "define_constants":
            for names, values in _INDEX_FUNCTIONS.values():
                self.define(names.split(), values)
        elif name == "return":
            self.at = len(self.text)
        elif name in ("end", "endfunction") and _BETWEEN.fullmatch(self.text, self.at):
            pass
        elif name and self.skip("="):
            self.assign(name, self.expression())
        elif name in self.variables and self.skip("("):
            self.assign_part(self.numeric(self.variables[name]))
        else:
            self.at = start
            self.unexpected()
        return None

    def define(self, names: list[str], values: list[int]) -> None:
        if len(names) > len(values):
            self.fail(f"{len(names)} names are given for {len(values)} results", "remove the extra names")
        self.variables |= {name: np.array([[value]], float) for name, value in zip(names, values, strict=False)}

    def assign(self, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray):
            self.count_numbers(value.size)
            value = value.copy()
        self.variables[name] = value

    def assign_part(self, matrix: Floats) -> None:
        rows, columns = self.subscripts(matrix)
        self.expect("=")
        value, shape = self.numeric(self.expression()), np.broadcast_shapes(rows.shape, columns.shape)
        if value.size != 1 and value.squeeze().shape != tuple(n for n in shape if n != 1):
            self.fail(f"{value.shape[0]}×{value.shape[1]} values do not fit {shape[0]}×{shape[1]} places")
        matrix[rows, columns] = value if value.size == 1 else value.reshape(shape)

    def numeric(self, value: Any) -> Floats:
        if not isinstance(value, np.ndarray):
            self.fail("text stands where a number should")
        return value

    def expression(self, listed: bool = False) -> Any:
        """An expression's value. `listed` is true directly inside brackets, where a space can separate elements."""
        parts = [self.sum(listed)]
        while len(parts) < 3 and self.skip(":"):
            parts.append(self.sum(listed))
        if len(parts) == 1:
            return parts[0]
        if any(self.numeric(part).size != 1 or part.item() % 1 for part in parts):
            self.fail("a range needs whole numbers")
        first, last, step = parts[0].item(), parts[-1].item(), parts[1].item() if len(parts) == 3 else 1
        count = max((last - first) // step + 1, 0) if step else 0
        self.count_numbers(count)
        return first + step * np.arange(count)[None]

    def sum(self, listed: bool) -> Any:
        value = self.product(listed)
        while self.peek() in ("+", "-"):
            # [1 -2] has two elements, and [1 - 2] and [1-2] have one.
            if listed and self.text[self.at - 1].isspace() and not self.text[self.at + 1].isspace():
                break
            self.at += 1
            value = self.apply(self.text[self.at - 1], value, self.product(listed))
        return value

    def product(self, listed: bool) -> Any:
        value = self.signed(self.power, listed)
        while symbol := self.take(_PRODUCT):
            value = self.apply(symbol[0], value, self.signed(self.power, listed))
        return value

    def signed(self, operand: Callable[[bool], Any], listed: bool) -> Any:
        if sign := self.take(_SUM):
            return self.apply("*", np.array([[float(f"{sign[0]}1")]]), self.signed(operand, listed))
        return operand(listed)

    def power(self, listed: bool) -> Any:
        value = self.transposed(listed)
        while symbol := self.take(_POWER):
            value = self.apply(symbol[0], value, self.signed(self.transposed, listed))
        return value

    def transposed(self, listed: bool) -> Any:
        value = self.operand(listed)
        if self.text.startswith("'", self.at) and not self.text[self.at - 1].isspace():
            self.at += 1
            return value if isinstance(value, list) else self.numeric(value).T
        return value

    def apply(self, symbol: str, left: Any, right: Any) -> Floats:
        single = self.numeric(left).size == 1, self.numeric(right).size == 1
        if not {"*": any(single), "/": single[1], "^": all(single)}.get(symbol, True):
            self.fail(f"{symbol} between matrices is not supported", f"write .{symbol} if it is meant for each element")
        if not any(single) and left.shape != right.shape:
            self.fail(f"the two sides of {symbol} differ in size")
        self.count_numbers(max(left.size, right.size))
        return _OPERATORS[symbol[-1]](left, right)

    def operand(self, listed: bool) -> Any:
        if number := self.take(_NUMBER):
            return np.array([[float(number[0].lower().replace("d", "e"))]])
        if text := self.take(_TEXT):
            return text[0][1:-1].replace(text[0][0] * 2, text[0][0])
        if name := self.take(_NAME):
            return self.named(name[0], self.text.startswith("(", self.at) if listed else self.peek() == "(")
        if self.skip("["):
            return self.matrix()
        if self.skip("{"):
            return [item for _, row in self.rows("}") for item in row]
        self.expect("(")
        value = self.expression()
        self.expect(")")
        return value

    def named(self, name: str, called: bool) -> Any:
        if name in self.variables:
            if not called:
                return self.variables[name]
            self.expect("(")
            matrix = self.numeric(self.variables[name])
            return matrix[self.subscripts(matrix)]
        if called and name in _FUNCTIONS:
            argument = self.numeric(self.operand(False))
            self.count_numbers(argument.size)
            return _FUNCTIONS[name](argument)
        if name == "end" and self.ends:
            return np.array([[self.ends[-1]]], float)
        if name not in _CONSTANTS:
            self.fail(f"{name[:60]} is not a variable set above or a supported function")
        return np.array([[_CONSTANTS[name]]])

    def subscripts(self, matrix: Floats) -> tuple[np.ndarray, ...]:
        """(rows, columns), after the opening parenthesis."""
        axes = []
        for size, after in zip(matrix.shape, ",)", strict=True):
            self.ends.append(size)
            chosen = np.arange(1.0, size + 1) if self.skip(":") else self.numeric(self.expression()).ravel("F")
            self.ends.pop()
            self.expect(after)
            self.count_numbers(len(chosen))
            if not ((chosen >= 1) & (chosen <= size) & (chosen == np.round(chosen))).all():
                self.fail(f"a subscript is not a whole number from 1 to {size}", "correct it")
            axes.append(chosen.astype(np.int64) - 1)
        self.count_numbers(len(axes[0]) * len(axes[1]))
        return np.ix_(*axes)

    def rows(self, closing: str) -> list[tuple[int, Any]]:
        """Where each row starts, and its elements. A row of plain numbers is one array, for speed."""
        start, rows = self.at, []
        while self.take(_BETWEEN) and not self.skip(closing):
            begin = self.at
            if begin == len(self.text):
                self.at = start
                self.fail("this bracket is never closed", f"add the missing {closing}, or check that the file is whole")
            if plain := _PLAIN_ROW.match(self.text, begin):
                with suppress(ValueError):
                    rows.append((begin, [np.array([list(map(float, plain[0].replace(",", " ").split()))])]))
                    self.at = plain.end()
                    continue
            row: list[Any] = []
            while self.peek() not in ("", ";", "\n", closing):
                if row and not (self.text[self.at - 1].isspace() or self.text[self.at - 1] == ","):
                    self.unexpected()
                row.append(self.expression(listed=True))
                self.count_numbers(len(row[-1]) if isinstance(row[-1], list) else 1)
                self.skip(",")
            rows.append((begin, row))
        return rows

    def matrix(self) -> Floats:
        blocks: list[Floats] = []
        rows = self.rows("]")
        end = self.at
        for self.at, row in rows:
            parts = [part for part in map(self.numeric, row) if part.size]
            self.count_numbers(sum(part.size for part in parts))
            if len({len(part) for part in parts}) > 1:
                self.fail("the parts of this row differ in height")
            if parts:
                blocks.append(np.hstack(parts) if len(parts) > 1 else parts[0])
                if blocks[-1].shape[1] != blocks[0].shape[1]:
                    self.fail(
                        f"this row has {blocks[-1].shape[1]} numbers and the first has {blocks[0].shape[1]}",
                        "make them equally long, with a point for decimals",
                    )
        self.at = end
        return np.vstack(blocks) if blocks else np.zeros((0, 0))
