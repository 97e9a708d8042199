"""What the events of one run amount to."""

from __future__ import annotations

import json
import os
import re
import time
from typing import NamedTuple, Sequence

from preflight.rehearsal.process import Ending
from preflight.rehearsal.transcript import Event, current_stage, exit_event, log_tail, read_events

# A launcher's way of saying that the process under it has failed.
_OF_A_LAUNCHER = ("CalledProcessError", "ChildFailedError", "SignalException")
_SIGNAL_OF_A_CHILD = r"died with <Signals\.\w+: (\d+)>|exitcode\s*: -(\d+)|exits with return code = -(\d+)"
_SHELL_SIGNALS = 128


class Outcome(NamedTuple):
    events: Sequence[Event]
    ending: Ending
    failure: Event | None
    began: float
    ended: float

    def all(self, kind: str) -> list[Event]:
        return [event for event in self.events if event["event"] == kind]

    @property
    def has_trained(self) -> bool:
        return self.failure is None and self.ending.how == "exited" and any(one["steps"] for one in self.all("trained"))

    @property
    def is_cut(self) -> bool:
        """Return whether a model had been cut short. A cut config alone can already change what a trainer does."""
        return any(event["layers"] < event["real_layers"] for event in self.all("cut"))


def outcome_of(work: str, began: float, ending: Ending) -> Outcome:
    events = [json.loads(_as_outside(json.dumps(event), work)) for event in read_events(work)]
    return Outcome(events, ending, _failure(events, ending, _as_outside(log_tail(work), work)), began, time.time())


def _failure(events: Sequence[Event], ending: Ending, log: str) -> Event | None:
    """Return the first failure. The others follow from it: a launcher's, and those of ranks that lost a peer."""
    if ending.how in ("interrupted", "unreached"):
        return None
    trained = {event["pid"] for event in events if event["event"] == "trained"}
    failed = [event for event in events if event["event"] == "failed" and event["type"] not in _OF_A_LAUNCHER]
    if failed and not trained:
        return failed[0]
    if ending == Ending("exited"):
        return None
    if found := re.search(_SIGNAL_OF_A_CHILD, log):
        ending = ending._replace(status=-int(next(filter(None, found.groups()))))
    elif ending.status > _SHELL_SIGNALS:
        ending = ending._replace(status=_SHELL_SIGNALS - ending.status)
    # The launcher's own traceback hides the last words of the program under it.
    own_words = (
        log.rpartition("Traceback (most recent call last)")[0] if any(name in log for name in _OF_A_LAUNCHER) else log
    )
    return exit_event(current_stage(events), ending, own_words or log)


def _as_outside(text: str, work: str) -> str:
    """Return the text with each path in the shadow as the real one that it stands for."""
    return text.replace(os.path.join(work, "root") + os.sep, os.sep).replace(os.path.dirname(work), "<scratch>")
