"""Parse the text of an expression into a tree. Python's parser reads the text, and nothing is ever executed."""

import ast
import keyword
import math
import re
import warnings
from functools import reduce

from ordmark.errors import suggest_name
from ordmark.expressions.functions import BUILTIN_FUNCTIONS
from ordmark.expressions.tree import Call, Column, Expression, Leaf, Name

MAX_EXPRESSION_LENGTH = 10_000  # in characters
MAX_EXPRESSION_DEPTH = 150  # trees are traversed recursively
MAX_QUOTED_LENGTH = 200  # the characters of an expression that an error message shows

EXPRESSION_KEYWORDS = {"if", "else", "and", "or", "not", "in", "True", "False"}
OPERATION_BY_AST_TYPE: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.USub: "negative",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
}
TOKEN_PATTERN = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*')"""
    r"|`(?P<column>[^`]+)`"
    r"|(?P<comment>#.*)"
    r"|(?<![\w.])(?P<name>[^\W\d]\w*(?:\.\w+)*)"
)
# The patterns of NONMEM, R and C syntax, each with what to write instead.
SYNTAX_HINTS = {
    r"\^": "Write ** for a power.",
    r"(?<![<>=!])=(?!=)": "Write == to compare.",
    r"&|\||!(?!=)": "Write and, or, not.",
    r"(?i)\.(eq|ne|gt|ge|lt|le|and|or)\.": "Write ==, !=, >, >=, <, <=, and, or.",
}


def parse_expression(text: str) -> Expression:
    """Return the tree of the expression ``text``.

    Raises:
        ValueError: If ``text`` is not in the expression language, or exceeds a limit. The message has a hint.
    """
    split_hint = "Split it up under [define]."
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise ValueError(f"the expression is longer than {MAX_EXPRESSION_LENGTH:,} characters. {split_hint}")
    parser = _Parser()
    source = TOKEN_PATTERN.sub(parser.replace_token, text)
    single_line = " ".join(source.split())
    try:
        with warnings.catch_warnings(action="ignore"):
            return parser.convert_node(ast.parse(single_line, mode="eval").body, depth=0)
    except (RecursionError, MemoryError):
        raise ValueError(f"the expression nests over {MAX_EXPRESSION_DEPTH} deep. {split_hint}") from None
    except (SyntaxError, OverflowError) as error:
        raise ValueError(f"cannot read {text[:MAX_QUOTED_LENGTH]!r}: {_explain_syntax_error(text, error)}") from None


def _explain_syntax_error(text: str, error: Exception) -> str:
    """Return the hint for another language's syntax in ``text``, or else the reason that ``error`` gives."""
    for pattern, hint in SYNTAX_HINTS.items():
        if re.search(pattern, text):
            return hint
    reason = str(error.args[0]).split(". Perhaps")[0]
    return f"{reason}. Check its brackets and operators."


class _Parser:
    """Converts Python's syntax tree of one expression.

    Names and quoted texts are first replaced by placeholders, so that Python accepts any spelling, such as ``lambda``
    or ``nausea.met``.
    """

    def __init__(self) -> None:
        self.token_by_placeholder: dict[str, Leaf | str] = {}

    def replace_token(self, match: re.Match[str]) -> str:
        """Record the token in ``match`` and return its placeholder. A keyword is kept, and a comment is dropped."""
        if match["comment"]:
            return ""
        if match["name"] in EXPRESSION_KEYWORDS:
            return match["name"]
        placeholder = f"_{len(self.token_by_placeholder)}"
        if match["text"]:
            self.token_by_placeholder[placeholder] = match["text"][1:-1]
        elif match["column"]:
            self.token_by_placeholder[placeholder] = Column(match["column"].strip())
        else:
            self.token_by_placeholder[placeholder] = Name(match["name"])
        return f" {placeholder} "

    def get_token(self, node: ast.expr) -> Leaf | str | None:
        """Return the name, column or quoted text that ``node`` is the placeholder of, if it is one."""
        return self.token_by_placeholder.get(node.id) if isinstance(node, ast.Name) else None

    def convert_node(self, node: ast.expr, depth: int) -> Expression:
        """Return the expression for ``node``, which lies ``depth`` levels below the root of the resulting tree."""
        if depth > MAX_EXPRESSION_DEPTH:
            raise RecursionError
        match node:
            case ast.Constant(value=int() | float() as number) if math.isfinite(number):
                return float(number)
            case ast.Name():
                token = self.get_token(node)
                if not isinstance(token, Name | Column):
                    raise ValueError('text can only be compared with a column, as in ARM == "placebo".')
                return token
            case ast.UnaryOp(op=ast.UAdd()):
                return self.convert_node(node.operand, depth + 1)
            case ast.UnaryOp() if type(node.op) in OPERATION_BY_AST_TYPE:
                return self.convert_call(OPERATION_BY_AST_TYPE[type(node.op)], [node.operand], depth)
            case ast.BinOp() if type(node.op) in OPERATION_BY_AST_TYPE:
                return self.convert_call(OPERATION_BY_AST_TYPE[type(node.op)], [node.left, node.right], depth)
            case ast.BoolOp():
                operands = [self.convert_node(operand, depth + len(node.values)) for operand in node.values]
                return _fold_operands(OPERATION_BY_AST_TYPE[type(node.op)], operands)
            case ast.IfExp():
                return self.convert_call("if", [node.test, node.body, node.orelse], depth)
            case ast.Subscript(value=ast.List(elts=options)) if options:
                return self.convert_call("index", [node.slice, *options], depth)
            case ast.Compare():
                # A chain such as 0 < X <= 5 is the conjunction of its comparisons.
                left_operands = [node.left, *node.comparators[:-1]]
                comparisons = [
                    self.convert_comparison(left, operator, right, depth + len(node.ops))
                    for left, operator, right in zip(left_operands, node.ops, node.comparators, strict=True)
                ]
                return _fold_operands("and", comparisons)
            case ast.Call(keywords=[]):
                function = self.get_token(node.func)
                if isinstance(function, Name):
                    return self.convert_call(_resolve_function_name(function.name, len(node.args)), node.args, depth)
        raise SyntaxError("it holds something other than arithmetic, comparisons, functions and [a, b][index]")

    def convert_call(self, operation: str, arguments: list[ast.expr], depth: int) -> Call:
        """Return the node at ``depth`` that applies ``operation`` to ``arguments``."""
        return Call(operation, tuple([self.convert_node(argument, depth + 1) for argument in arguments]))

    def convert_comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr, depth: int) -> Expression:
        """Return the expression at ``depth`` that compares ``left`` with ``right`` by ``operator``.

        A membership test becomes a disjunction of equalities. A comparison with a text reads the column's indicator.
        """
        if isinstance(operator, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple) and right.elts:
            option_depth = depth + len(right.elts)
            equalities = [self.convert_comparison(left, ast.Eq(), option, option_depth) for option in right.elts]
            membership = _fold_operands("or", equalities)
            return membership if isinstance(operator, ast.In) else Call("not", (membership,))
        operation = OPERATION_BY_AST_TYPE.get(type(operator))
        if operation is None:
            raise ValueError("'in' needs a list, as in DOSE in [25, 50].")
        if operation in ("==", "!="):
            left_token = self.get_token(left)
            right_token = self.get_token(right)
            for column, text in ((left_token, right_token), (right_token, left_token)):
                if isinstance(column, Name | Column) and isinstance(text, str):
                    return Call(operation, (Column(column.name, text), 1.0))
        return self.convert_call(operation, [left, right], depth)


def _fold_operands(operation: str, operands: list[Expression]) -> Expression:
    """Return ``operands`` joined from the left by the binary ``operation``. Each one adds a level of depth."""
    return reduce(lambda left, right: Call(operation, (left, right)), operands)


def _resolve_function_name(name: str, argument_count: int) -> str:
    """Return the key of the built-in function ``name``, in any letter case, if it takes ``argument_count`` values."""
    key = name.lower()
    if key not in BUILTIN_FUNCTIONS:
        is_conditional = keyword.iskeyword(key) or name == "ifelse"
        hint = "Write a if condition else b." if is_conditional else suggest_name(name, BUILTIN_FUNCTIONS)
        raise ValueError(f"there is no function '{name}'. {hint}")
    _, minimum, maximum = BUILTIN_FUNCTIONS[key]
    if minimum <= argument_count <= maximum:
        return key
    if maximum == 1:
        expected = "one argument"
    elif minimum == maximum:
        expected = f"{minimum} arguments"
    else:
        expected = f"{minimum} to {maximum} arguments"
    raise ValueError(f"{name}() takes {expected}, not {argument_count}.")
