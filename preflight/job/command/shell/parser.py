"""Parsing a shell script into its syntax tree, by bash's grammar."""

from __future__ import annotations

import re

from preflight.job.command.shell import UNKNOWN, syntax
from preflight.job.command.shell.syntax import Assignment, Block, Node, Redirection, Text, Word, bare_text
from preflight.job.command.shell.word_parser import PLACEHOLDER, WordParser

DECLARERS = ("export", "local", "declare", "typeset", "readonly")

_BLANKS = re.compile(r"[ \t]*(?:#[^\n]*)?")
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|for|select|while|until|do|done|case|esac|in|function|[{}!]|\[\[|\]\])(?![^\s;&|<>()])"
)
_TIME = re.compile(r"time[ \t]+(?:-p[ \t]+)?(?![-\s])")
_REDIRECTION = re.compile(r"(\d*|&)(<<<|<<-?|>>|>\||[<>]&|<>|[<>](?!\())")
_ASSIGNED = re.compile(r"([A-Za-z_]\w*)(?:\[([^\]\n]*)\])?(\+?)=", re.ASCII)
_SUBSCRIPTED = re.compile(r"()\[([^\]\n]*)\](\+?)=")
_FUNCTION = re.compile(r"([\w.:-]+)[ \t]*\([ \t]*\)")
_TEST_OPERATOR = re.compile(r"&&|\|\||[()<>|]")
_ARM_END = re.compile(r";;&|;;|;&")
_LINE = re.compile(r"([^\n]*)\n?")
_ALL_ARGUMENTS: Word = (syntax.Parameter("@", is_quoted=True),)


class Parser(WordParser):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.heredocs: list[Redirection] = []  # whose text starts on the next line

    def commands_until(self, *ends: str) -> Node:
        """Return the commands up to one of these keywords or operators, or else to the end of the text."""
        nodes = []
        while self._skip_lines() and not self._is_at_one_of(ends):
            node = self._and_or()
            is_in_background = self.skip("&")
            nodes.append(syntax.Subshell(node) if is_in_background else node)
            if not self.at(";;", ";&"):
                self.skip(";")
        return nodes[0] if len(nodes) == 1 else Block(tuple(nodes))

    def _is_at_one_of(self, ends: tuple[str, ...]) -> bool:
        return self._keyword() in ends or self.at(*(end for end in ends if end[0] in ");"))

    def _skip_blanks(self) -> None:
        while self.take(_BLANKS) and self.skip_continuation():
            pass

    def _skip_lines(self) -> bool:
        """Skip blank lines, comments and heredocs, and return whether any text is left."""
        self._skip_blanks()
        while self.skip("\n"):
            while self.heredocs:
                self._read_heredoc(self.heredocs.pop(0))
            self._skip_blanks()
        return self.position < len(self.text)

    def _keyword(self) -> str:
        match = _KEYWORD.match(self.text, self.position)
        return match[0] if match else ""

    def _skip_keyword(self, keyword: str) -> bool:
        return self._keyword() == keyword and self.skip(keyword)

    def _expect(self, token: str) -> None:
        self._skip_lines()
        if not self.skip(token):
            raise self.error(f"no `{token}` where the shell needs one")

    def _body(self, end: str) -> Node:
        body = self.commands_until(end)
        self._expect(end)
        return body

    def _and_or(self) -> Node:
        first, rest = self._pipeline(), []
        while operator := next(filter(self.skip, ("&&", "||")), None):
            self._skip_lines()
            rest.append((operator, self._pipeline()))
        return syntax.AndOr(first, tuple(rest)) if rest else first

    def _pipeline(self) -> Node:
        self.take(_TIME)
        if self._skip_keyword("!"):
            self._skip_blanks()
            return syntax.Not(self._pipeline())
        nodes = [self._command()]
        while not self.at("||") and (self.skip("|&") or self.skip("|")):
            self._skip_lines()
            nodes.append(self._command())
        return nodes[0] if len(nodes) == 1 else Block(tuple(map(syntax.Subshell, nodes)))

    def _command(self) -> Node:
        node = self._compound()
        if node is None:
            return self._simple()
        redirections = []
        self._skip_blanks()
        while redirection := self._redirection():
            redirections.append(redirection)
            self._skip_blanks()
        return Block((syntax.Simple((), (), tuple(redirections)), node)) if redirections else node

    def _compound(self) -> Node | None:
        if (expression := self.arithmetic()) is not None:
            return syntax.Arithmetic(expression)
        if self.skip("("):
            return syntax.Subshell(self._body(")"))
        keyword = self._keyword()
        if not keyword:
            function = self.take(_FUNCTION)
            return self._function(function[1]) if function else None
        self.skip(keyword)
        self._skip_blanks()
        if keyword == "{":
            return self._body("}")
        if keyword == "if":
            return self._if()
        if keyword in ("while", "until"):
            condition = self._body("do")
            return syntax.While(condition if keyword == "while" else syntax.Not(condition), self._body("done"))
        if keyword in ("for", "select"):
            return self._for(is_menu=keyword == "select")
        if keyword == "case":
            return self._case()
        if keyword == "[[":
            return self._test()
        if keyword == "function":
            function = self.take(_FUNCTION)
            return self._function(function[1] if function else bare_text(self.word()))
        raise self.error(f"a `{keyword}` where the shell can't take one")

    def _function(self, name: str) -> Node:
        self._skip_lines()
        return syntax.Function(name, self._command())

    def _if(self) -> Node:
        condition, then = self._body("then"), self.commands_until("elif", "else", "fi")
        if self._skip_keyword("elif"):
            return syntax.If(condition, then, self._if())
        self._skip_keyword("else")
        return syntax.If(condition, then, self._body("fi"))

    def _for(self, *, is_menu: bool) -> Node:
        if self.skip("(("):
            start, condition, step = (self._clause(end) for end in (";", ";", ")"))
            self._expect(")")
            return Block((start, syntax.While(condition, self._loop_body(), step)))
        name, words = bare_text(self.word()), [_ALL_ARGUMENTS]
        self._skip_lines()
        if self._skip_keyword("in"):
            words = []
            while word := self._next_word():
                words.append(word)
        return syntax.For(name, ((Text(UNKNOWN),),) if is_menu else tuple(words), self._loop_body())

    def _clause(self, end: str) -> Node:
        self._skip_blanks()
        expression = self.word(end)
        self._expect(end)
        return syntax.Arithmetic(expression or (Text("1"),))

    def _loop_body(self) -> Node:
        self._skip_blanks()
        self.skip(";")
        self._expect("do")
        return self._body("done")

    def _next_word(self) -> Word:
        self._skip_blanks()
        return self.word()

    def _case(self) -> Node:
        word, arms = self.word(), []
        self._expect("in")
        while self._skip_lines() and self._keyword() != "esac":
            self.skip("(")
            patterns = [self._next_word()]
            while self._skip_lines() and self.skip("|"):
                patterns.append(self._next_word())
            self._expect(")")
            body, end = self.commands_until(";;", ";&", "esac"), self.take(_ARM_END)
            arms.append(syntax.Arm(tuple(patterns), body, end[0] if end else ";;"))
        self._expect("esac")
        return syntax.Case(word, tuple(arms))

    def _test(self) -> Node:
        words = []
        while self._skip_lines() and self._keyword() != "]]":
            operator = self.take(_TEST_OPERATOR)
            word = (Text(operator[0]),) if operator else self.word()
            if not word:
                break
            words.append(word)
        self._expect("]]")
        return syntax.Test(tuple(words))

    def _simple(self) -> Node:
        assignments: list[Assignment] = []
        declared: list[Assignment] = []
        words: list[Word] = []
        redirections = []
        while True:
            self._skip_blanks()
            may_assign = not words or bare_text(words[0]) in DECLARERS
            if redirection := self._redirection():
                redirections.append(redirection)
            elif may_assign and (assigned := self.take(_ASSIGNED)):
                (declared if words else assignments).append(self._assignment(assigned))
            elif word := self.word():
                words.append(word)
            else:
                break
        if self.at("(") or not (assignments or words or redirections):
            found = self.text[self.position : self.position + 1].strip()
            raise self.error(f"a `{found}` where the shell can't take one" if found else "an operator with no command")
        return syntax.Simple(tuple(assignments), tuple(words), tuple(redirections), tuple(declared))

    def _assignment(self, match: re.Match[str]) -> Assignment:
        subscript = None if match[2] is None else Parser(match[2]).word("")
        assignment = Assignment(match[1], subscript, appends=bool(match[3]))
        if not self.skip("("):
            return assignment._replace(value=self.word())
        items: list[Word | Assignment] = []
        while self._skip_lines():
            subscripted = self.take(_SUBSCRIPTED)
            item = self._assignment(subscripted) if subscripted else self.word()
            if not item:
                break
            items.append(item)
        self._expect(")")
        return assignment._replace(items=tuple(items))

    def _redirection(self) -> Redirection | None:
        match = None if PLACEHOLDER.match(self.text, self.position) else self.take(_REDIRECTION)
        if match is None:
            return None
        redirection = Redirection(match[2] if match[1] in ("", "0", "1") else match[0], self._next_word(), [])
        if match[2] in ("<<", "<<-"):
            self.heredocs.append(redirection)
        return redirection

    def _read_heredoc(self, redirection: Redirection) -> None:
        texts = [part for part in redirection.target if isinstance(part, Text)]
        delimiter, lines = "".join(part.text for part in texts), []
        while self.position < len(self.text) and (match := self.take(_LINE)):
            line = match[1].lstrip("\t") if redirection.operator.endswith("-") else match[1]
            if line == delimiter:
                break
            lines.append(line + "\n")
        text, is_literal = "".join(lines), any(part.is_quoted for part in texts)
        body = (Text(text, is_quoted=True),) if is_literal else Parser(text).quoted_text(escapable="$`\\")
        redirection.heredoc.append(body)
