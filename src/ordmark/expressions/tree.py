"""Expression trees: their nodes, and how to traverse, transform and evaluate them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from ordmark.arrays import Array, ArrayNamespace
from ordmark.expressions.functions import OPERATIONS


@dataclass(frozen=True)
class Name:
    """A parameter, random effect, definition, state, ``prev`` or ``t``. Before name resolution it may be a column."""

    name: str


@dataclass(frozen=True)
class Column:
    """The numbers of the column ``name`` or, if ``text`` is given, the indicator that its cell equals that text.

    A missing cell equals the empty text.
    """

    name: str
    text: str | None = None


@dataclass(frozen=True)
class Call:
    """An operator or function applied to ``arguments``. ``operation`` is its key in `OPERATIONS`."""

    operation: str
    arguments: tuple["Expression", ...]


Leaf: TypeAlias = Name | Column
Expression: TypeAlias = float | Leaf | Call


def walk_expression(expression: Expression) -> Iterator[Expression]:
    """Yield ``expression`` and all its subexpressions, in preorder."""
    stack = [expression]
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, Call):
            stack.extend(reversed(node.arguments))


def substitute_leaves(expression: Expression, replacement: Callable[[Leaf], Expression]) -> Expression:
    """Return ``expression`` with every name and column replaced by ``replacement(leaf)``."""
    if isinstance(expression, Call):
        arguments = [substitute_leaves(argument, replacement) for argument in expression.arguments]
        return Call(expression.operation, tuple(arguments))
    if isinstance(expression, float):
        return expression
    return replacement(expression)


def resolve_missing_tests(expression: Expression) -> Expression:
    """Return ``expression`` with ``missing(column)`` as a test of the cell, so that it also applies to text."""
    match expression:
        case Call("missing", (Column(name, None),)):
            return Column(name, text="")
        case Call(operation, arguments):
            return Call(operation, tuple([resolve_missing_tests(argument) for argument in arguments]))
    return expression


def evaluate_expression(xp: ArrayNamespace, expression: Expression, lookup: Callable[[Leaf], Array]) -> Array:
    """Return the value of ``expression``, where ``lookup(leaf)`` gives the value of each name and column."""
    if isinstance(expression, Call):
        arguments = [evaluate_expression(xp, argument, lookup) for argument in expression.arguments]
        return OPERATIONS[expression.operation](xp, *arguments)
    if isinstance(expression, float):
        return expression
    return lookup(expression)
