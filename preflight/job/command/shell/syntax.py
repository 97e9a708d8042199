"""The syntax tree of a shell script."""

from __future__ import annotations

from typing import NamedTuple, Tuple, Union


class Text(NamedTuple):
    text: str
    is_quoted: bool = False


class Parameter(NamedTuple):
    """`${<prefix><name>[<index>]<operator><operand>/<replacement>}`, or just `$name`."""

    name: str
    is_quoted: bool = False
    prefix: str = ""
    subscript: Word | None = None
    operator: str = ""
    operand: Word = ()
    replacement: Word | None = None  # or the length of a slice


class Substitution(NamedTuple):
    """`$(body)`, or the same in backticks."""

    body: Node
    source: str
    is_quoted: bool = False


class Arithmetic(NamedTuple):
    """`$((expression))` in a word, or `((expression))` as a command."""

    expression: Word
    is_quoted: bool = False


Part = Union[Text, Parameter, Substitution, Arithmetic]
Word = Tuple[Part, ...]


class Assignment(NamedTuple):
    name: str
    subscript: Word | None
    appends: bool
    value: Word = ()
    items: tuple[Word | Assignment, ...] | None = None  # of an array; one with a subscript is an assignment


class Redirection(NamedTuple):
    operator: str
    target: Word
    heredoc: list[Word]  # filled once the parser reaches the end of the line


class Simple(NamedTuple):
    assignments: tuple[Assignment, ...]
    words: tuple[Word, ...]
    redirections: tuple[Redirection, ...] = ()
    declared: tuple[Assignment, ...] = ()  # the arguments of `export`, `local` and the like


class Block(NamedTuple):
    nodes: tuple[Node, ...]


class AndOr(NamedTuple):
    first: Node
    rest: tuple[tuple[str, Node], ...]  # each after its && or ||


class Not(NamedTuple):
    body: Node


class Subshell(NamedTuple):
    """Commands in parentheses, in a pipeline or in the background, whose variables and folder don't last."""

    body: Node


class If(NamedTuple):
    condition: Node
    then: Node
    otherwise: Node


class While(NamedTuple):
    condition: Node
    body: Node
    step: Node = Block(())


class For(NamedTuple):
    name: str
    words: tuple[Word, ...]
    body: Node


class Arm(NamedTuple):
    patterns: tuple[Word, ...]
    body: Node
    end: str  # `;;`, `;&` or `;;&`


class Case(NamedTuple):
    word: Word
    arms: tuple[Arm, ...]


class Function(NamedTuple):
    name: str
    body: Node


class Test(NamedTuple):
    """`[[ words ]]`."""

    words: tuple[Word, ...]


Node = Union[Simple, Block, AndOr, Not, Subshell, If, While, For, Case, Function, Test, Arithmetic]


def bare_text(word: Word) -> str:
    """Return the word's text if it has no quotes and nothing to expand, and else ""."""
    return word[0].text if len(word) == 1 and isinstance(word[0], Text) and not word[0].is_quoted else ""
