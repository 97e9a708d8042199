"""The flow of a script: lists, branches and loops. A branch that can't be decided is followed both ways."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Callable, Iterable, Sequence

from preflight.job.command.shell import UNKNOWN, syntax
from preflight.job.command.shell.conditions import Condition, assume_equal
from preflight.job.command.shell.expansion import Expander
from preflight.job.command.shell.state import State, distinct
from preflight.job.command.shell.syntax import Node, Word, bare_text

_VARIABLES_A_STEP = 50  # a state with many takes longer to copy and compare
_MOST_TURNS = 200  # of a loop, before its variables are taken as unknown


class Flow(ABC):
    """Each method takes one state, which it may change, and returns the states that may follow."""

    def __init__(self) -> None:
        self.tested_files: set[str] = set()
        self.method_by_kind: dict[type, Callable[[Any, State], list[State]]] = {
            syntax.Simple: self.simple,
            syntax.Block: self._block,
            syntax.AndOr: self._and_or,
            syntax.Not: self._not,
            syntax.Subshell: self._subshell,
            syntax.If: self._if,
            syntax.While: self._while,
            syntax.For: self._for,
            syntax.Case: self._case,
            syntax.Function: self._define,
            syntax.Test: lambda node, state: self.test(node.words, state, is_double=True),
            syntax.Arithmetic: self._calculate,
        }

    @abstractmethod
    def simple(self, node: syntax.Simple, state: State) -> list[State]: ...

    def run(self, node: Node, states: Iterable[State]) -> list[State]:
        after = []
        for state in states:
            state.steps.count(1 + len(state.variables) // _VARIABLES_A_STEP)
            after += [state] if state.leaving else self.method_by_kind[type(node)](node, state)
        return distinct(after) if len(after) > 1 else after

    def test(self, words: Sequence[Word], state: State, *, is_double: bool) -> list[State]:
        condition = Condition(words, state, is_double=is_double)
        state.succeeded = condition.outcome()
        self.tested_files.update(map(state.path, condition.files))
        sign = bare_text(words[1]) if len(words) == 3 else ""
        if state.succeeded is not None or sign not in ("=", "==", "!="):
            return [state]
        passed, failed = state.outcomes()
        assume_equal(words[0], words[2], failed if sign == "!=" else passed)
        return [passed, failed]

    def _decided(self, node: Node, states: Iterable[State]) -> tuple[list[State], list[State]]:
        """Return the states in which the node succeeds, and the others."""
        return _by_success(self.run(node, states))

    def _block(self, node: syntax.Block, state: State) -> list[State]:
        states = [state]
        for one in node.nodes:
            states = self.run(one, states)
        return states

    def _and_or(self, node: syntax.AndOr, state: State) -> list[State]:
        states = self.run(node.first, [state])
        for operator, one in node.rest:
            passed, failed = _by_success(states)
            states = self.run(one, passed) + failed if operator == "&&" else passed + self.run(one, failed)
        return states

    def _not(self, node: syntax.Not, state: State) -> list[State]:
        states = self.run(node.body, [state])
        for one in states:
            one.succeeded = None if one.succeeded is None else not one.succeeded
        return states

    def _subshell(self, node: syntax.Subshell, state: State) -> list[State]:
        inner, *others = self.run(node.body, [state.fork()])
        for other in others:
            inner.absorb(other)
        state.succeeded, state.may_follow, state.must_follow = inner.succeeded, inner.may_follow, inner.must_follow
        return [state]

    def _if(self, node: syntax.If, state: State) -> list[State]:
        passed, failed = self._decided(node.condition, [state])
        for one in failed:
            one.succeeded = True
        return self.run(node.then, passed) + self.run(node.otherwise, failed)

    def _while(self, node: syntax.While, state: State) -> list[State]:
        def turn(states: list[State]) -> tuple[list[State], list[State]]:
            entering, done = self._decided(node.condition, states)
            for one in done:
                one.succeeded = True
            going_on, left = _after_turn(self.run(node.body, entering))
            return self.run(node.step, going_on), done + left

        return _repeated(turn, state)

    def _for(self, node: syntax.For, state: State) -> list[State]:
        def turn(states: list[State], item: str) -> tuple[list[State], list[State]]:
            for one in states:
                one.set(node.name, item)
            return _after_turn(self.run(node.body, states))

        def unknown_turn(states: list[State]) -> tuple[list[State], list[State]]:
            done = [one.fork() for one in states]
            going_on, left = turn(states, UNKNOWN)
            return going_on, done + left

        items = Expander(state).fields(node.words)
        if UNKNOWN in items:
            return _repeated(unknown_turn, state)
        states = [state]
        done: list[State] = []
        for item in items:
            states, left = turn(states, item)
            done = distinct(done + left)
        return states + done

    def _case(self, node: syntax.Case, state: State) -> list[State]:
        text = Expander(state, is_test=True).text(node.word)
        untaken: list[State] = [state]
        falling: list[State] = []
        done: list[State] = []
        for arm in node.arms:
            for pattern in arm.patterns:
                state.steps.count()
                for one in untaken:
                    one.succeeded = Expander(one, is_test=True).pattern(pattern).matches(text)
                matched, untaken = _by_success(untaken)
                for one in matched:
                    assume_equal(node.word, pattern, one)
                falling += matched
            after = self.run(arm.body, falling)
            falling = after if arm.end == ";&" else []
            untaken += after if arm.end == ";;&" else []
            done += after if arm.end == ";;" else []
        for one in untaken:
            one.succeeded = True
        return done + falling + untaken

    def _define(self, node: syntax.Function, state: State) -> list[State]:
        state.functions = {**state.functions, node.name: node.body}
        return [state]

    def _calculate(self, node: syntax.Arithmetic, state: State) -> list[State]:
        number = Expander(state).number(node.expression)
        state.succeeded = None if number is None else bool(number)
        return [state]


def _by_success(states: Iterable[State]) -> tuple[list[State], list[State]]:
    decided = [outcome for state in states for outcome in state.outcomes()]
    passed = [state for state in decided if state.succeeded and not state.leaving]
    return passed, [state for state in decided if state not in passed]


def _after_turn(states: Iterable[State]) -> tuple[list[State], list[State]]:
    """Return the states that go on to a loop's next turn, and those that leave it."""
    going_on: list[State] = []
    left: list[State] = []
    for state in states:
        leaves = bool(state.leaving)
        if state.leaving in ("break", "continue"):
            state.loops_to_leave -= 1
            if not state.loops_to_leave:
                leaves, state.leaving = state.leaving == "break", ""
        (left if leaves else going_on).append(state)
    return going_on, left


def _repeated(turn: Callable[[list[State]], tuple[list[State], list[State]]], state: State) -> list[State]:
    """Return the states after a loop. Where the number of its turns is unknown, so is all that they change."""
    states, turns = [state], 0
    done: list[State] = []
    while states:
        before = states[0].fork()
        states, left = turn(states)
        done, turns = distinct(done + left), turns + 1
        is_open = any(not one.leaving for one in done) or turns > _MOST_TURNS
        if states and (is_open or all(map(before.is_like, states))):
            widened = before.fork()
            for one in states:
                widened.absorb(one)
            if widened.is_like(before):
                for one in done:
                    one.may_follow |= widened.may_follow
                return done or [widened]
            states = [widened]
    return done
