"""Expressions with every name resolved: how to evaluate them, and what they depend on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ordmark.arrays import Array, ArrayNamespace
from ordmark.expressions.builtins import HAZARD_TIME_INPUTS, PREVIOUS_SCORE_INPUT, TIME_INPUT
from ordmark.expressions.tree import Call, Column, Expression, Leaf, Name, evaluate_expression, walk_expression

COMPARISON_OPERATIONS = ("<", "<=", ">", ">=", "==", "!=")
# Not smooth where the argument is 0, or where two arguments are equal.
PIECEWISE_OPERATIONS = (*COMPARISON_OPERATIONS, "min", "max", "abs", "sign")
# Not smooth at any integer.
ROUNDING_OPERATIONS = ("%", "//", "floor", "ceil")
# Their first argument is a condition or an index.
BRANCHING_OPERATIONS = ("if", "index", "missing", "and", "or", "not")

# The degree of an expression in some variables.
CONSTANT_DEGREE = 0
LINEAR_DEGREE = 1
NONLINEAR_DEGREE = 2


@dataclass(frozen=True)
class Formulas:
    """A list of expressions, with the definitions that they need.

    Attributes:
        definitions: Pairs (name, expression) in dependency order: each comes after those that it uses.
        expressions: The expressions whose values are required.
        states: The names that refer to dynamic states.
    """

    definitions: tuple[tuple[str, Expression], ...]
    expressions: tuple[Expression, ...]
    states: tuple[Name, ...] = ()

    def walk_nodes(self) -> Iterator[Expression]:
        """Yield every node of the definitions, and then of the expressions."""
        for _, expression in self.definitions:
            yield from walk_expression(expression)
        for expression in self.expressions:
            yield from walk_expression(expression)

    @cached_property
    def inputs(self) -> tuple[Leaf, ...]:
        """The leaves that each row supplies: columns, ``prev``, an outcome's ``name.prev``, times and states."""
        leaves = dict.fromkeys(node for node in self.walk_nodes() if isinstance(node, Leaf))
        input_names = (PREVIOUS_SCORE_INPUT, TIME_INPUT, *HAZARD_TIME_INPUTS, *self.states)
        return tuple(
            leaf for leaf in leaves if isinstance(leaf, Column) or leaf in input_names or leaf.name.endswith(".prev")
        )

    @cached_property
    def params_and_etas(self) -> tuple[str, ...]:
        """The names of the parameters and random effects that are used, in order of first use."""
        names = (node.name for node in self.walk_nodes() if isinstance(node, Name) and node not in self.inputs)
        defined_names = {name for name, _ in self.definitions}
        return tuple(dict.fromkeys(name for name in names if name not in defined_names))

    def is_inside_missing_test(self, column: Column) -> bool:
        """Return whether the argument of some ``missing()`` is computed from ``column``."""
        missing_tests = [node for node in self.walk_nodes() if isinstance(node, Call) and node.operation == "missing"]
        if not missing_tests:
            return False
        get_degree = self.make_degree_function([column])
        return any(get_degree(test) != CONSTANT_DEGREE for test in missing_tests)

    def get_tested_texts(self, name: str) -> list[str]:
        """Return the texts that the column ``name`` is compared with. A test for a missing cell is the empty text."""
        columns = [leaf for leaf in self.inputs if isinstance(leaf, Column) and leaf.name == name]
        texts = [column.text for column in columns if column.text is not None]
        if self.is_inside_missing_test(Column(name)):
            texts.append("")
        return texts

    def evaluate_expressions(
        self,
        xp: ArrayNamespace,
        params_and_etas: Mapping[str, Array],
        inputs: Sequence[Array],
        wrap_value: Callable[[Array], Array] = lambda value: value,
    ) -> list[Array]:
        """Return the value of each expression.

        Args:
            xp: The array namespace, NumPy or JAX.
            params_and_etas: The value of each parameter and random effect, by name.
            inputs: One array for each of ``self.inputs``, in that order.
            wrap_value: Applied at each use of a value that may depend on a parameter: a parameter, random effect,
                definition or state.
        """
        input_values = dict(zip(self.inputs, inputs, strict=True))
        named_values = dict(params_and_etas)
        for state in self.states:
            if state in input_values:
                named_values[state.name] = input_values.pop(state)

        def get_leaf_value(leaf: Leaf) -> Array:
            """Return the value of ``leaf``, wrapped unless it is data."""
            return input_values[leaf] if leaf in input_values else wrap_value(named_values[leaf.name])

        for name, expression in self.definitions:
            named_values[name] = evaluate_expression(xp, expression, get_leaf_value)
        return [evaluate_expression(xp, expression, get_leaf_value) for expression in self.expressions]

    def is_smooth_in(self, leaf: Leaf) -> bool:
        """Return whether the input ``leaf`` is a continuous quantity on which no branch, kink or jump depends."""
        if isinstance(leaf, Column):
            is_continuous = not self.get_tested_texts(leaf.name)
        else:
            is_continuous = leaf in (TIME_INPUT, *self.states)
        if not is_continuous:
            return False
        get_degree = self.make_degree_function([leaf])
        return all(get_degree(argument) == CONSTANT_DEGREE for argument in self._walk_switch_arguments())

    def _walk_switch_arguments(self) -> Iterator[Expression]:
        """Yield each subexpression that selects a branch, or is an argument of a piecewise or rounding operation."""
        for node in self.walk_nodes():
            if not isinstance(node, Call):
                continue
            if node.operation in BRANCHING_OPERATIONS:
                yield node.arguments[0]
            elif node.operation in PIECEWISE_OPERATIONS + ROUNDING_OPERATIONS:
                yield from node.arguments

    def make_degree_function(
        self, variables: Sequence[Leaf], *, piecewise: bool = False
    ) -> Callable[[Expression], int]:
        """Return a function that gives the degree of an expression in ``variables``, looking through definitions.

        The degree is 0 if the expression does not depend on them, 1 if it is linear in them, and 2 otherwise. With
        ``piecewise``, that need only hold between the points at which a function of linear arguments switches.
        """
        leaf_degrees: dict[Expression, int] = dict.fromkeys(variables, LINEAR_DEGREE)

        def get_degree(expression: Expression) -> int:
            """Return the degree of ``expression``."""
            if not isinstance(expression, Call):
                return leaf_degrees.get(expression, CONSTANT_DEGREE)
            argument_degrees = [get_degree(argument) for argument in expression.arguments]
            return _combine_degrees(expression.operation, argument_degrees, piecewise=piecewise)

        for name, expression in self.definitions:
            leaf_degrees[Name(name)] = get_degree(expression)
        return get_degree


def _combine_degrees(operation: str, argument_degrees: list[int], *, piecewise: bool) -> int:
    """Return the degree of ``operation`` on arguments of ``argument_degrees``, between switches if ``piecewise``."""
    max_degree = max(argument_degrees)
    is_first_constant = argument_degrees[0] == CONSTANT_DEGREE
    is_rest_constant = not any(argument_degrees[1:])
    if operation in ("+", "-", "negative") or (operation in ("if", "index") and is_first_constant):
        return max_degree
    if operation == "*" or (operation == "/" and is_rest_constant):
        return min(sum(argument_degrees), NONLINEAR_DEGREE)
    is_switch = operation in PIECEWISE_OPERATIONS or (operation in ROUNDING_OPERATIONS and is_rest_constant)
    if piecewise and is_switch and max_degree < NONLINEAR_DEGREE:
        is_piecewise_linear = operation in ("min", "max", "abs", "%")
        return max_degree if is_piecewise_linear else CONSTANT_DEGREE
    return CONSTANT_DEGREE if max_degree == CONSTANT_DEGREE else NONLINEAR_DEGREE
