"""Reads source as tokens in which neither comments nor the choice of names show.

A name that the source itself declares becomes the number of its declaration. So `int a; f(a)`
and `int b; f(b)` both give `int $0; f($0)`, while `a - b` and `b - a` stay apart. Any other name,
such as `expf` or `tl.maximum`, has a meaning of its own, and is kept.
"""

import ast
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Token(NamedTuple):
    text: str
    line: int


def _lexed(pattern: re.Pattern[str], source: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each match that is no comment, with its line."""
    line, place = 1, 0
    for match in pattern.finditer(source):
        line, place = line + source.count("\n", place, match.start()), match.start()
        if match.lastgroup != "comment":
            yield match, line


# ---- CUDA and HIP ----

_C_TOKEN = re.compile(
    r"""(?P<comment>//.*|/\*[\s\S]*?\*/) | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | \#\w+
      | \.?\d(?:[eEpP][+-]|[\w.])* | (?P<name>\w+) | :: | [-+*/%&|^<>=!]+ | \S""",
    re.VERBOSE,
)
# A macro; `b` in `int a = 0, b = 1`; or a name after a type, which may end in `>`, `*` or `&`.
_C_DECLARATION = re.compile(
    r"""\#define[ ](?=(?P<macro>\w+))
      | ,\s+(?=(?P<further>[A-Za-z]\w*)[ ]=[ ])
      | (?<![\w\#])(?<!\#define[ ])(?!(?:return|else|case|goto|do|namespace)\b)\w+[>*&]*[ ]
        (?=(?P<name>(?!__)[A-Za-z_]\w*)[ ]?(?:[;,(\[){]|=(?!=)|(?<![ ])>))""",
    re.VERBOSE,
)
_C_NEXT_DEFINITION = re.compile(r"\n+[\w#/]")  # A macro, or its use, ends with no semicolon.
_C_KEYWORDS = re.compile(
    r"asm|bool|char|const|constexpr|double|else|float|for|if|int|long|operator|short|signed"
    r"|sizeof|switch|unsigned|void|volatile|while"
)


class _Scope(NamedTuple):
    opener: str  # "{", "struct", or "(" for the names of a parameter list or of a loop's head.
    names: dict[str, str]


def _c_tokens(source: str) -> Iterator[Token]:
    declared = {match.start(match.lastgroup or 0) for match in _C_DECLARATION.finditer(source)}
    scopes, serials = [_Scope("{", {})], itertools.count()
    depth, previous, opens_struct, in_template_head = 0, "", False, False
    for match, line in _lexed(_C_TOKEN, source):
        text = shown = match[0]
        if match.lastgroup == "name" and not _C_KEYWORDS.fullmatch(text):
            is_overload = text in scopes[-1].names and not in_template_head
            if match.start() in declared and not is_overload:
                scopes[-1].names[text] = f"${next(serials)}"
            visible = scopes[:1] if previous in (".", "->", "::") else reversed(scopes)
            shown = next((each.names[text] for each in visible if text in each.names), text)
        elif text == "(":
            if depth == 0 and scopes[-1].opener != "(":
                scopes.append(_Scope("(", {}))
        elif text == "{":
            # Members count as names of the file, as no types are at hand to look them up by.
            scopes.append(_Scope("struct", scopes[0].names) if opens_struct else _Scope("{", {}))
        elif text == "}":
            while scopes.pop().opener == "(":
                pass
        depth += (text == "(") - (text == ")")
        if depth == 0 and scopes[-1].opener == "(":
            is_needless = not scopes[-1].names  # As after `alignas(16)`.
            if is_needless or text in ";}" or _C_NEXT_DEFINITION.match(source, match.end()):
                scopes.pop()
        opens_struct = text == "struct" or (opens_struct and text not in ";{")
        in_template_head = text == "template" or (in_template_head and text != ">")
        previous = text
        yield Token(shown, line)


# ---- LLVM IR ----

_LLVM_TOKEN = re.compile(
    r'(?P<comment>;.*)|"[^"]*"|%(?P<value>[-\w.$]+)|^(?P<label>[-\w.$]+):|[-+\w.$@]+|\S',
    re.MULTILINE,
)


def _llvm_tokens(source: str) -> Iterator[Token]:
    names: dict[str, str] = {}
    for match, line in _lexed(_LLVM_TOKEN, source):
        if match[0] == "define":
            names = {}
        name = match["value"] or match["label"]
        yield Token(names.setdefault(name, f"${len(names)}") if name else match[0], line)


# ---- Python ----

_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_NAME_FIELDS = {ast.Name: "id", ast.arg: "arg", ast.FunctionDef: "name"}


def _bound_in(scope: ast.AST) -> Iterator[str]:
    """Leaves out what a class binds, which is reached as an attribute."""
    for node in ast.iter_child_nodes(scope):
        is_read = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        if type(node) in _NAME_FIELDS and not is_read:
            yield getattr(node, _NAME_FIELDS[type(node)])
        if not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield from _bound_in(node)


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _python_tokens(source: str) -> Iterator[Token]:
    serials = itertools.count()

    def visit(node: object, outer: dict[str, str], line: int) -> Iterator[Token]:
        if isinstance(node, list):
            for each in node:
                yield from visit(each, outer, line)
            yield Token("]", line)
        elif not isinstance(node, ast.AST):
            yield Token(repr(node), line)
        elif not _is_docstring(node):
            line, inner = getattr(node, "lineno", line), outer
            if isinstance(node, (*_FUNCTIONS, ast.Module)):
                bound = dict.fromkeys(_bound_in(node))
                inner = outer | {name: f"${next(serials)}" for name in bound}
            yield Token(type(node).__name__, line)
            for field, value in ast.iter_fields(node):
                if field == _NAME_FIELDS.get(type(node)):
                    yield Token(outer.get(value, value), line)
                else:
                    yield from visit(value, inner, line)

    return visit(ast.parse(source), {}, 1)


READERS: dict[str, Callable[[str], Iterator[Token]]] = {
    ".cu": _c_tokens,
    ".hip": _c_tokens,
    ".ll": _llvm_tokens,
    ".py": _python_tokens,
}


def first_difference(old: str, new: str, extension: str) -> tuple[int, int] | None:
    """The line of each where they first differ in more than names and comments."""
    read = READERS[extension]
    ends = [[Token("", source.count("\n") + 1)] for source in (old, new)]
    pairs = zip(itertools.chain(read(old), ends[0]), itertools.chain(read(new), ends[1]))
    return next(((a.line, b.line) for a, b in pairs if a.text != b.text), None)
