"""The rehearsal in a saved report."""

from __future__ import annotations

from preflight.base.codec import Converters, Node, from_json
from preflight.base.converters import FORGIVING, amount, each, figure, line, one_or_more, required_line
from preflight.explain.record import Cause
from preflight.rehearsal.record import Failure, Measured, Rehearsal, Stage

_CONVERTERS: Converters = {
    **FORGIVING,
    **dict.fromkeys((Stage.name, Failure.stage, Failure.kind, Cause.id), required_line),
    Rehearsal.stages: one_or_more(lambda node: from_json(Stage, node.with_defaults(outcome="skipped"), _CONVERTERS)),
    Rehearsal.overflowed_in: line,
    Stage.seconds: figure(float),
    Failure.causes: each(lambda node: from_json(Cause, node.with_defaults(confidence="possible"), _CONVERTERS)),
    Measured.depths: one_or_more(amount),
}


def rehearsal_from_json(node: Node) -> Rehearsal:
    return from_json(Rehearsal, node, _CONVERTERS)
