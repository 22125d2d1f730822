"""The one expression language of templates, constraints and derived quantities.

Python's parser reads the text, and only the forms listed here are evaluated, on NumPy arrays. Nothing is
handed to `eval`.
"""

import ast
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, listing, suggest

Sizes = Mapping[str, int | None]  # the names on offer; None for a scalar
Value = NDArray[Any]  # its last axis holds the elements; a scalar has one

LONGEST, DEEPEST = 4000, 200  # characters, and levels of nesting
CONSTANTS = {"pi": math.pi}
ELEMENTWISE: dict[str, np.ufunc] = {
    **{
        name: getattr(np, name)
        for name in ("abs", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "floor", "ceil", "sign")
    },
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot")},
    **{name: getattr(np, name) for name in ("radians", "degrees")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    "ln": np.log,
    "pow": np.power,
    "round": np.rint,
}
REDUCTIONS: dict[str, Callable[..., Value]] = {
    name: getattr(np, name) for name in ("sum", "prod", "mean", "min", "max")
}
FUNCTIONS = sorted([*ELEMENTWISE, *REDUCTIONS, "cumsum", "diff", "where"])
OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
}
MARGINS: dict[type[ast.AST], Callable[[Value, Value], Value]] = {
    **dict.fromkeys((ast.Lt, ast.LtE), lambda a, b: b - a),
    **dict.fromkeys((ast.Gt, ast.GtE), lambda a, b: a - b),
    ast.Eq: lambda a, b: -abs(a - b),
    ast.NotEq: lambda a, b: abs(a - b),
}
WORD = re.compile(r"(?<![\w.])(?!(?:and|or|not)\b)[^\W\d]\w*")


@dataclass(frozen=True)
class Expression:
    """Checked text. To store one, store `text`, and parse it again."""

    text: str
    sizes: tuple[tuple[str, int | None], ...]  # of the names that it uses
    size: int | None  # of its value; None for a scalar
    is_condition: bool

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.sizes)

    def __call__(self, values: Mapping[str, Any]) -> Value:
        """The value at one point, or at many: a scalar has shape (...), and a vector (..., size).

        Outside a function's domain it is NaN, and any comparison with that but `!=` is false.
        """
        with np.errstate(all="ignore"):
            result = _compiled(self.text, self.sizes).evaluate(values)
        return result[..., 0] if self.size is None else result

    def holds(self, values: Mapping[str, Any]) -> Value:
        """Whether a condition is true at each point, for all its elements."""
        return self(values) if self.size is None else np.asarray(self(values).all(axis=-1))

    def margins(self, values: Mapping[str, Any]) -> list[Value]:
        """By how much each comparison in a condition holds, (..., element); below 0 where it does not."""
        with np.errstate(all="ignore"):
            return [node.evaluate(values) for node in _compiled(self.text, self.sizes).margins]


def parse_expression(text: str, sizes: Sizes, place: str, *, condition: bool = False) -> Expression:
    """Check `text` against the names on offer. It must be a `condition`, or else a number or a vector."""
    try:
        compiler = _Compiler(text, sizes)
        node = compiler.compile()
        if node.is_condition != condition:
            raise ValueError(
                'it must be a comparison, such as "a < b".'
                if condition
                else "it is a comparison, not a number."
            )
    except ValueError as error:
        raise InputError(f'{place}: in "{text:.200}", {error}') from None
    return Expression(text, tuple(compiler.used.items()), node.size, node.is_condition)


@dataclass(frozen=True)
class _Node:
    evaluate: Callable[[Mapping[str, Any]], Value]
    size: int | None = None
    is_condition: bool = False
    margins: tuple["_Node", ...] = ()  # of a condition: it holds where all these are above 0


@lru_cache(maxsize=100_000)
def _compiled(text: str, sizes: tuple[tuple[str, int | None], ...]) -> _Node:
    return _Compiler(text, dict(sizes)).compile()


def _constant(value: float) -> _Node:
    return _Node(lambda values: np.array([value]))


def _apply(function: Callable[..., Value], *operands: _Node, is_condition: bool = False) -> _Node:
    """Element by element, with a scalar standing for every element."""
    sizes = sorted({node.size for node in operands if node.size is not None})
    if len(sizes) > 1:
        raise ValueError(f"vectors of {sizes[0]} and {sizes[1]} elements cannot be combined.")
    return _Node(
        lambda values: function(*[node.evaluate(values) for node in operands]),
        sizes[0] if sizes else None,
        is_condition,
    )


class _Compiler:
    """Turns text into closures. What is wrong with it is a ValueError."""

    def __init__(self, text: str, sizes: Sizes) -> None:
        self._text, self._sizes, self._depth = text, sizes, 0
        self._words: list[str] = []
        self.used: dict[str, int | None] = {}

    def compile(self) -> _Node:
        if len(self._text) > LONGEST:
            raise ValueError(f"there are more than {LONGEST:,} characters, which is the limit.")
        source = " ".join(WORD.sub(self._disguise, self._text).replace("^", "**").split())
        try:
            if set(source) & set("#'\"\\"):
                raise SyntaxError
            return self._node(ast.parse(source, mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            raise ValueError(
                "the syntax is wrong. Use numbers, names, + - * / ^, brackets, functions and comparisons."
            ) from None

    def _disguise(self, word: re.Match[str]) -> str:
        """Python would refuse a parameter called `lambda`, and respell one called `µ`."""
        self._words.append(word[0])
        return f"_{len(self._words) - 1}"

    def _word(self, tree: ast.expr) -> str:
        if not (isinstance(tree, ast.Name) and tree.id[1:].isdecimal()):
            raise SyntaxError
        return self._words[int(tree.id[1:])]

    def _operand(self, tree: ast.expr, condition: bool = False) -> _Node:
        self._depth += 1
        if self._depth > DEEPEST:
            raise ValueError(f"terms are nested more than {DEEPEST} deep, which is the limit.")
        node = self._node(tree)
        self._depth -= 1
        if node.is_condition != condition:
            raise ValueError(
                "a number stands where a comparison is needed."
                if condition
                else "a comparison stands where a number is needed. Use where(comparison, a, b)."
            )
        return node

    def _node(self, tree: ast.expr) -> _Node:
        match tree:
            case ast.Constant(value=int() | float() as number):
                return _constant(float(number))
            case ast.Name():
                return self._name(self._word(tree))
            case ast.Subscript(value=vector, slice=index):
                return self._elements(vector, index)
            case ast.Call(func=function, args=arguments, keywords=[]):
                return self._call(self._word(function), arguments)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                inner = self._operand(operand, True)
                margin = _apply(np.negative, self._fold(np.minimum, list(inner.margins)))
                return replace(_apply(np.logical_not, inner, is_condition=True), margins=(margin,))
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in OPERATORS:
                return _apply(OPERATORS[type(sign)], self._operand(operand))
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in OPERATORS:
                return _apply(OPERATORS[type(operator)], self._operand(left), self._operand(right))
            case ast.BoolOp(op=logic, values=parts):
                nodes = [self._operand(part, True) for part in parts]
                margins = [margin for node in nodes for margin in node.margins]
                if isinstance(logic, ast.Or):
                    margins = [
                        self._fold(np.maximum, [self._fold(np.minimum, list(n.margins)) for n in nodes])
                    ]
                return replace(self._fold(OPERATORS[type(logic)], nodes), margins=tuple(margins))
            case ast.Compare(left=left, ops=tests, comparators=rest):
                sides = [self._operand(side) for side in (left, *rest)]
                links = [
                    _apply(OPERATORS[type(test)], *sides[i : i + 2], is_condition=True)
                    for i, test in enumerate(tests)
                ]
                margins = [_apply(MARGINS[type(test)], *sides[i : i + 2]) for i, test in enumerate(tests)]
                return replace(self._fold(np.logical_and, links), margins=tuple(margins))
        raise SyntaxError

    @staticmethod
    def _fold(function: np.ufunc, nodes: list[_Node]) -> _Node:
        return _apply(lambda *values: reduce(function, values), *nodes, is_condition=nodes[0].is_condition)

    def _name(self, name: str) -> _Node:
        if name not in self._sizes:
            if name in CONSTANTS:
                return _constant(CONSTANTS[name])
            hint = suggest(name, self._sizes) or f" The names on offer are {listing(self._sizes)}."
            raise ValueError(f'there is no "{name}".{hint}')
        size = self.used[name] = self._sizes[name]
        if size is None:
            return _Node(lambda values: np.asarray(values[name], dtype=float)[..., None])
        return _Node(lambda values: np.asarray(values[name], dtype=float), size)

    def _elements(self, tree: ast.expr, index: ast.expr) -> _Node:
        vector = self._operand(tree)
        name = self._word(tree) if isinstance(tree, ast.Name) else "(...)"
        if vector.size is None:
            raise ValueError(f'"{name}" is not a vector, so it takes no index.')
        size, span = vector.size, f"Indices run from 0 to {vector.size - 1}."
        if isinstance(index, ast.Slice):
            start, stop, step = (
                self._whole(each) if each else None for each in (index.lower, index.upper, index.step)
            )
            where = slice(start, stop, step)
            if step == 0 or not range(size)[where] or max(abs(start or 0), abs(stop or 0)) > size:
                raise ValueError(f'the slice of "{name}" is empty, or passes its end. {span}')
            return _Node(lambda values: vector.evaluate(values)[..., where], len(range(size)[where]))
        element = self._whole(index)
        if not -size <= element < size:
            raise ValueError(f"{name}[{element}] does not exist. {span}")
        return _Node(lambda values: vector.evaluate(values)[..., element, None])

    @staticmethod
    def _whole(tree: ast.expr) -> int:
        match tree:
            case ast.Constant(value=int() as number):
                return number
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as number)):
                return -number
        raise ValueError("an index must be a whole number.")

    def _call(self, name: str, arguments: list[ast.expr]) -> _Node:
        if name not in FUNCTIONS:
            hint = suggest(name, FUNCTIONS) or f" The functions are {listing(FUNCTIONS, len(FUNCTIONS))}."
            raise ValueError(f'there is no function "{name}".{hint}')
        if name in ("min", "max") and len(arguments) > 1:
            return self._fold(getattr(np, f"{name}imum"), [self._operand(each) for each in arguments])
        count = ELEMENTWISE[name].nin if name in ELEMENTWISE else 3 if name == "where" else 1
        if len(arguments) != count:
            raise ValueError(f"{name} takes {count} argument{'s' * (count > 1)}, not {len(arguments)}.")
        nodes = [self._operand(each, name == "where" and i == 0) for i, each in enumerate(arguments)]
        if name in ELEMENTWISE or name == "where":
            return _apply(ELEMENTWISE.get(name, np.where), *nodes)
        (vector,) = nodes
        if vector.size is None or (name == "diff" and vector.size < 2):
            raise ValueError(f"{name} needs a vector.")
        if name in REDUCTIONS:
            # Contiguous, so that a sum's rounding does not depend on which points share a batch.
            return _Node(
                lambda values: REDUCTIONS[name](
                    np.ascontiguousarray(vector.evaluate(values)), axis=-1, keepdims=True
                )
            )
        along = getattr(np, name)
        return _Node(lambda values: along(vector.evaluate(values), axis=-1), vector.size - (name == "diff"))
