"""Expressions over a row's columns. They are parsed as Python but never run as such: only what is listed here works."""

import ast
from collections.abc import Callable
from datetime import datetime
from functools import reduce
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from headwater.core.batch import Batch, Floats
from headwater.core.context import Context
from headwater.core.errors import SettingError, suggest
from headwater.core.keys import text_code
from headwater.core.schema import Schema
from headwater.core.times import to_moment

LONGEST = 4000
DEEPEST = 200


class Term(NamedTuple):
    type: str
    """number, boolean, text, key or time. A boolean is 1, 0 or, if unknown, NaN."""
    compute: Callable[[Batch], Any]


def _unknown_with(result: Any, *operands: Any) -> Floats:
    return np.where(reduce(np.logical_or, map(np.isnan, operands)), np.nan, result)


def _both(a: Any, b: Any) -> Floats:
    return np.where((a == 0) | (b == 0), 0.0, _unknown_with(1.0, a, b))


def _either(a: Any, b: Any) -> Floats:
    return 1 - _both(1 - a, 1 - b)


_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: lambda a, b: _unknown_with(np.power(a, b), a, b),
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (1, getattr(np, name)) for name in ("abs", "sqrt", "exp", "log", "log10", "floor", "ceil", "round")},
    **{name: (1, getattr(np, name)) for name in ("sin", "cos", "tan", "radians", "degrees", "sign")},
    "atan2": (2, np.arctan2),
    "min": (2, np.minimum),
    "max": (2, np.maximum),
    "clip": (3, np.clip),
    "coalesce": (2, lambda a, b: np.where(np.isfinite(a), a, b)),
}


class Expression:
    def __init__(self, text: str, schema: Schema, context: Context, setting: str) -> None:
        self._schema, self._context, self._setting = schema, context, setting
        self.columns: list[str] = []
        """Those that it reads."""
        if len(text) > LONGEST:
            raise SettingError(setting, f"the expression is longer than the limit of {LONGEST} characters")
        try:
            tree = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            hint = 'Compare with ==, join with and, or, not, and write an odd column name as col("Power (W)")'
            raise SettingError(setting, f'"{text}" cannot be read: {cause}. {hint}') from None
        self.type, self._compute = self._term(tree, 0)

    def __call__(self, rows: Batch) -> Floats:
        """One value per row. What is not a finite number, such as 1/0, is missing."""
        with np.errstate(all="ignore"):
            result = np.broadcast_to(self._compute(rows), rows.size)
            return np.where(np.isfinite(result), result, np.nan)

    def _fault(self, node: ast.AST, problem: str) -> SettingError:
        return SettingError(self._setting, f'"{ast.unparse(node)}" {problem}')

    def _term(self, node: ast.expr, depth: int) -> Term:
        if depth > DEEPEST:
            raise SettingError(self._setting, f"the expression is nested deeper than the limit of {DEEPEST}")
        depth += 1
        match node:
            case ast.Constant(bool(value)):
                return _constant("boolean", value)
            case ast.Constant(int(value) | float(value)) if abs(value) < 1e308:
                return _constant("number", value)
            case ast.Constant(None):
                return _constant("number", np.nan)
            case ast.Constant(str(text)):
                return _constant("text", self._context.texts.code(text))
            case ast.Name(name) | ast.Call(ast.Name("col"), [ast.Constant(str(name))], []):
                return self._column(name)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                change = np.negative if isinstance(sign, ast.USub) else np.positive
                return _apply("number", change, self._number(operand, depth))
            case ast.UnaryOp(ast.Not(), operand):
                return _apply("boolean", lambda a: 1 - a, self._condition(operand, depth))
            case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
                operands = self._number(left, depth), self._number(right, depth)
                return _apply("number", _ARITHMETIC[type(operation)], *operands)
            case ast.BoolOp(operation, conditions):
                join = _both if isinstance(operation, ast.And) else _either
                return _fold(join, [self._condition(condition, depth) for condition in conditions])
            case ast.Compare(left, operations, rights):
                links = zip([left, *rights], operations, rights, strict=False)
                return _fold(_both, [self._comparison(*link, depth) for link in links])
            case ast.IfExp(test, then, otherwise):
                return self._choice(node, self._condition(test, depth), then, otherwise, depth)
            case ast.Call(ast.Name("missing"), [operand], []):
                return _apply("boolean", lambda a: 1.0 - np.isfinite(a), self._term(operand, depth))
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(node, name, arguments, depth)
        raise self._fault(node, "is not allowed. Use + - * / // % **, comparisons, and, or, not, and functions")

    def _column(self, name: str) -> Term:
        if name == "key":
            codes = self._context.keys.derive(lambda key: int(text_code(key)))
            return Term("key", lambda rows: codes.values[rows.slot].astype(float))
        if name in ("time", "issued"):
            return Term("time", lambda rows: getattr(rows, name).astype(float))
        if name in ("true", "false") and name not in self._schema.columns:
            return _constant("boolean", name == "true")
        place = self._schema.index(name, self._setting)
        self.columns.append(name)
        return Term(self._schema.columns[name].type.replace("integer", "number"), lambda rows: rows.values[place])

    def _number(self, node: ast.expr, depth: int) -> Term:
        term = self._term(node, depth)
        if term.type not in ("number", "boolean"):
            raise self._fault(node, "is not a number, so it can only be compared")
        return term

    def _condition(self, node: ast.expr, depth: int) -> Term:
        term = self._term(node, depth)
        if term.type != "boolean":
            raise self._fault(node, "is not a condition. Compare it with something")
        return term

    def _comparison(self, left: ast.expr, operation: ast.cmpop, right: ast.expr, depth: int) -> Term:
        if isinstance(operation, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple) and right.elts:
            found = _fold(_either, [self._comparison(left, ast.Eq(), item, depth) for item in right.elts])
            return found if isinstance(operation, ast.In) else _apply("boolean", lambda a: 1 - a, found)
        whole = ast.Compare(left, [operation], [right])
        if type(operation) not in _COMPARISONS or _is_none(left) or _is_none(right):
            raise self._fault(whole, "is not allowed. Write missing(x), or x in [1, 2]")
        a, b = self._term(left, depth), self._term(right, depth)
        a, b = self._stamp(left) if (a.type, b.type) == ("text", "time") else a, b
        b = self._stamp(right) if (a.type, b.type) == ("time", "text") else b
        families = {{"boolean": "number", "key": "text"}.get(term.type, term.type) for term in (a, b)}
        if len(families) > 1:
            raise self._fault(whole, f"compares {' with '.join(sorted(families))}")
        if families == {"text"} and not isinstance(operation, ast.Eq | ast.NotEq):
            raise self._fault(whole, "orders text. Text can be compared with ==, != and in")
        compare = _COMPARISONS[type(operation)]
        return _apply("boolean", lambda x, y: np.where(np.isfinite(x) & np.isfinite(y), compare(x, y), np.nan), a, b)

    def _stamp(self, node: ast.expr) -> Term:
        try:
            stamp = datetime.fromisoformat(ast.literal_eval(node))
        except ValueError:
            raise self._fault(node, 'is not a time. Write it like "2024-03-01 12:00"') from None
        return _constant("time", to_moment(stamp.replace(tzinfo=stamp.tzinfo or ZoneInfo(self._context.timezone))))

    def _choice(self, node: ast.expr, test: Term, then: ast.expr, otherwise: ast.expr, depth: int) -> Term:
        branches = self._term(then, depth), self._term(otherwise, depth)
        types = {term.type for term, source in zip(branches, (then, otherwise), strict=True) if not _is_none(source)}
        if len(types) > 1 and types != {"number", "boolean"}:
            raise self._fault(node, f"gives {' or '.join(sorted(types))}. Both must be of one type")
        result = types.pop() if len(types) == 1 else "number"
        return _apply(result, lambda t, a, b: _unknown_with(np.where(t == 1, a, b), t), test, *branches)

    def _call(self, node: ast.expr, name: str, arguments: list[ast.expr], depth: int) -> Term:
        if name not in _FUNCTIONS:
            raise self._fault(node, f"calls an unknown function. {suggest(name, [*_FUNCTIONS, 'missing', 'col'])}")
        count, function = _FUNCTIONS[name]
        if name == "round" and len(arguments) == 2:
            count, function = 2, lambda a, digits: np.round(a * 10.0**digits) / 10.0**digits
        if len(arguments) != count:
            raise self._fault(node, f"needs {count} argument{'s' * (count > 1)}")
        return _apply("number", function, *(self._number(argument, depth) for argument in arguments))


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _constant(type_: str, value: float) -> Term:
    number = np.float64(value)
    return Term(type_, lambda _: number)


def _apply(type_: str, function: Callable[..., Any], *operands: Term) -> Term:
    return Term(type_, lambda rows: function(*[operand.compute(rows) for operand in operands]))


def _fold(join: Callable[..., Any], conditions: list[Term]) -> Term:
    return _apply("boolean", lambda *values: reduce(join, values), *conditions)
