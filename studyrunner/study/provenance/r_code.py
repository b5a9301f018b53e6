"""The top-level statements of an R file, without its comments and layout, for a fingerprint.

R's own parser is not used, since stored results are compared with today's code before any R is started.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from studyrunner.study.definition.code import R_SUFFIXES

TOKEN = re.compile(
    r"""
    \#[^\n]* | \n
    | [rR](?P<quote>["'])(?P<dashes>-*)                                      # a raw string
      (?: \(.*?\)(?P=dashes)(?P=quote) | \[.*?\](?P=dashes)(?P=quote) | \{.*?\}(?P=dashes)(?P=quote) )
    | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | `(?:\\.|[^`\\])*` | %[^%\n]*%
    | [\w.]+ | <<- | ->> | <- | -> | \S
    """,
    re.VERBOSE | re.DOTALL,
)
HEADS = {"function", "\\", "if", "for", "while"}  # after their brackets a body follows, perhaps on the next line
UNFINISHED = re.compile(r"[-+*/^<>=!&|~:?$@,;{]|<?<-|->>?|%.*%|else|repeat|function|if|for|while")
NAME = re.compile(r"[\w.]+|`.*`")


class Statement(NamedTuple):
    name: str  # that it assigns to, or empty if it is run for its effect
    tokens: tuple[str, ...]

    @property
    def is_function(self) -> bool:
        return bool(self.name) and self.tokens[2] in ("function", "\\")

    @property
    def texts(self) -> set[str]:
        """Its strings, which may name files or functions."""
        return {token[1:-1].removeprefix("./") for token in self.tokens if token[0] in "\"'"}

    @property
    def names(self) -> set[str]:
        """Every name that it may use."""
        return {token.strip("`") for token in self.tokens} | self.texts


def is_r_file(path: str) -> bool:
    return path.endswith(R_SUFFIXES)


def is_r_call(call: str) -> bool:
    """Whether a study file's `file:function` is in R."""
    return is_r_file(call.rpartition(":")[0])


@lru_cache(maxsize=256)
def statements(source: bytes) -> list[Statement]:
    groups: list[list[str]] = [[]]
    for token, depth in _tokens(source.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")):
        if token == ";" and not depth:
            groups.append([])
        else:
            groups[-1].append(token)
    return [Statement(_assigned(tokens), tuple(tokens)) for tokens in groups if tokens]


def reached(starts: list[tuple[str, str]], files: Mapping[str, bytes]) -> dict[str, list[Statement]]:
    """By file, the statements that are run for their effect, and those that these (file, name) pairs lead to."""
    paths, names = {path for path, _ in starts if path in files}, {"", *(name for _, name in starts)}
    while True:
        found = {path: [own for own in statements(files[path]) if own.name in names] for path in paths}
        used = set[str]().union(*(statement.names for own in found.values() for statement in own))
        sourced = {name for name in used if is_r_file(name) and name in files}
        if used <= names and sourced <= paths:
            return found
        names, paths = names | used, paths | sourced


def _assigned(tokens: list[str]) -> str:
    is_assignment = len(tokens) > 2 and tokens[1] in ("<-", "=") and tokens[2] != "=" and NAME.fullmatch(tokens[0])
    return tokens[0].strip("`") if is_assignment else ""


def _tokens(text: str) -> Iterator[tuple[str, int]]:
    """Each token with the number of brackets open before it. A line break counts, as `;`, only between statements."""
    brackets: list[str] = []  # one that follows a word of HEADS is noted as that word
    previous, is_complete, has_ended = "", False, False
    for token in (match[0] for match in TOKEN.finditer(text)):
        if token in ("\n", ";"):
            has_ended = is_complete and brackets[-1:] in ([], ["{"])
        elif not token.startswith("#"):
            if has_ended and token not in ("}", "else"):
                yield ";", len(brackets)
            yield token, len(brackets)
            has_ended, is_complete = False, not UNFINISHED.fullmatch(token)
            if token in ("(", "[", "{"):
                brackets.append(previous if previous in HEADS else token)
            elif token in (")", "]", "}") and brackets:
                is_complete = brackets.pop() not in HEADS
            previous = token
