"""Reads and writes Newick text. Brackets are followed with a stack, so a tree may have any depth."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ppl_mixtures.trees.names import MAX_LEAVES, check_leaf_count, listing
from ppl_mixtures.trees.outline import ROOT, Outline

MAX_NESTING = MAX_LEAVES  # so every tree that can be written can be read back

_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_LENGTH = re.compile(rf"{_NUMBER}|nan|na|inf", re.IGNORECASE)
_SUPPORT = re.compile(rf"{_NUMBER}%?(?:/{_NUMBER}%?)*")  # 95, 0.95, or IQ-TREE's 80.5/95
_DECIMAL_COMMA = re.compile(r"\d+,\d+(?=\s*[,)])")  # (a:0,5,b:0,3) is valid, but not meant as four leaves
_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.\-]*")
# A line may be wrapped anywhere, so a line break with no space beside it does not end a name or a number.
_TOKEN = re.compile(
    r"""\s*+(?:
        (?P<mark>[(),:;])
      | '(?P<single>(?:[^']++|'[\r\n]*')*+)'
      | "(?P<double>(?:[^"]++|"")*+)"
      | (?P<word>[^\s(),:;\[\]'"\u2018\u201c](?:[\r\n]*+[^\s(),:;\[\]]++)*+)
      | (?P<other>.)
    )""",
    re.VERBOSE,
)
_NO_BREAKS = str.maketrans("", "", "\r\n")
_MAY_FOLLOW = {
    "start": ("(",),
    "(": ("(", "a name"),
    ",": ("(", "a name"),
    ")": ("a name", ":", ",", ")", ";"),
    "a name": (":", ",", ")", ";"),
    ":": ("a branch length",),
    "a branch length": (",", ")", ";"),
    ";": (";",),
}


class _Token(NamedTuple):
    text: str
    quoted: bool
    position: int

    def kind(self, previous: str) -> str:
        if not self.quoted and self.text in "(),:;":
            return self.text
        return "a branch length" if previous == ":" and _LENGTH.fullmatch(self.text) else "a name"


def is_support_value(label: str) -> bool:
    """Whether an inner node's label is a number such as 95 or 80.5/95, and so no name."""
    return bool(_SUPPORT.fullmatch(label))


def is_newick(source: str | os.PathLike[str]) -> bool:
    """Whether `source` is meant as Newick text or is the path of a file."""
    return isinstance(source, os.PathLike) or "(" in source or os.path.isfile(source)


def outline_of_newick(source: str | os.PathLike[str]) -> Outline:
    """Reads one tree from text or a file. Lengths, comments and support values are dropped."""
    outline, text = Outline(), _text(source)
    open_nodes, closed, previous, n_leaves = [ROOT], ROOT, "start", 0
    for token in _tokens(text):
        kind = token.kind(previous)
        if problem := _problem(token, kind, previous, len(open_nodes) - 1):
            raise _malformed(text, token.position, problem)
        if kind == "(":
            open_nodes.append(outline.add(open_nodes[-1]))
            _check_nesting(len(open_nodes) - 1)
        elif kind == ")":
            closed = open_nodes.pop()
        elif kind == "a branch length" and (comma := _DECIMAL_COMMA.match(text, token.position)):
            remedy = "write a point, or put quotes around a leaf that is a number"
            raise _malformed(
                text, token.position, f"the length {comma[0]} seems to have a decimal comma; {remedy}"
            )
        elif kind == "a name" and previous != ")":
            outline.add(open_nodes[-1], token.text)
            if (n_leaves := n_leaves + 1) > MAX_LEAVES:
                check_leaf_count(text.count(",") + 1)
        elif kind == "a name" and (token.quoted or not is_support_value(token.text)):
            outline.names[closed] = token.text
        previous = kind
    return outline


def write_newick(branches: Sequence[str], children: Sequence[Sequence[int]]) -> str:
    """The text of the tree in which node `i` has `children[i]`; the last node is the root."""
    labels = [*map(_quoted, branches), ";"]
    pieces = []
    pending: list[int | str] = [len(branches)]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            pieces.append(item)
        elif children[item]:
            pending += [labels[item], ")"]
            for child in reversed(children[item]):
                pending += [child, ","]
            pending[-1] = "("
        else:
            pieces.append(labels[item])
    return "".join(pieces)


def _quoted(name: str) -> str:
    """Only double quotes keep a line break that belongs to the name."""
    quote = "'" if name == name.translate(_NO_BREAKS) else '"'
    return name if _PLAIN_NAME.fullmatch(name) else quote + name.replace(quote, 2 * quote) + quote


def _text(source: str | os.PathLike[str]) -> str:
    if not isinstance(source, str | os.PathLike) or not is_newick(source):
        raise ValueError(
            f"{listing([source])} is neither Newick text, such as '((a,b),c);', nor the path of a file that "
            "exists."
        )
    if isinstance(source, str) and not os.path.isfile(source):
        return source.removeprefix("\ufeff")
    return Path(source).read_text(encoding="utf-8-sig")


def _tokens(text: str) -> Iterator[_Token]:
    """The names and marks of the text, without its comments, and a final semicolon."""
    position = 0
    while match := _TOKEN.match(text, position):
        kind = str(match.lastgroup)
        word, start, position = match[kind], match.start(kind), match.end()
        if kind == "single":
            yield _Token(word.translate(_NO_BREAKS).replace("''", "'"), True, start - 1)
        elif kind == "double":
            yield _Token(word.replace('""', '"'), True, start - 1)
        elif kind != "other":
            yield _Token(word.translate(_NO_BREAKS), False, start)
        elif word == "[":
            position = _end_of_comment(text, start)
        elif word in "'\"":
            raise _malformed(text, start, "a quote opens here and never closes; add the closing quote")
        else:
            raise _malformed(text, start, f"there is a stray {word!r}; write names with marks as 'like this'")
    yield _Token(";", False, len(text))


def _end_of_comment(text: str, start: int) -> int:
    """Where the text goes on after the comment that opens at `start`. Comments may hold comments."""
    depth, end = 0, start
    while (close := text.find("]", end)) >= 0:
        depth, end = depth + text.count("[", end, close) - 1, close + 1
        if not depth:
            return end
    raise _malformed(text, start, "a comment opens here and never closes; add the missing ']'")


def _malformed(text: str, position: int, problem: str) -> ValueError:
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return ValueError(f"Malformed Newick at line {line}, column {column}: {problem}.")


def _problem(token: _Token, kind: str, previous: str, depth: int) -> str | None:
    """What is wrong with a token that stands inside `depth` brackets, if anything."""
    if kind not in _MAY_FOLLOW[previous]:
        return _unexpected(token, previous)
    if kind in (",", ")") and not depth:
        return f"{kind!r} stands outside all brackets; add the missing '(' or remove it"
    if kind == ";" and depth:
        return f"the tree ends with {depth} '(' still open; add the missing ')'"
    return None


def _unexpected(token: _Token, previous: str) -> str:
    found = listing([token.text])
    if previous == ";":
        return f"{found} follows the final ';'. If the text holds several trees, pass one of them"
    if token.text.upper().startswith("#NEXUS"):
        return "this is a NEXUS file; export the tree as Newick"
    if previous == "a name" and token.kind(previous) == "a name":
        return f"{found} follows another name; put a comma between them, or quotes around a name with spaces"
    if previous in ("(", ",") and token.text in (",", ")", ":"):
        return f"the leaf before {found} has no name; name it or remove it"
    expected = " or ".join(repr(kind) if len(kind) == 1 else kind for kind in _MAY_FOLLOW[previous])
    return f"expected {expected} but found {'the end' if token.text == ';' else found}"


def _check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(
            f"Newick text may nest {MAX_NESTING:,} brackets deep, and this goes deeper; remove its "
            "single-child nodes, or build the tree with Tree.from_nested."
        )
