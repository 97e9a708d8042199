"""How much the Trainer writes to its output folder."""

from __future__ import annotations

import math
from typing import NamedTuple

from preflight.job.record import Job
from preflight.machine.record import Machine
from preflight.memory.loading import MIB, load_and_prepare
from preflight.memory.module_group import whole_model
from preflight.memory.resolved_job import resolve_choices
from preflight.memory.step import optimizer_for
from preflight.model.record import Model

_DEFAULT_SAVE_STEPS = 500
_GUESSED_SAVES = 3  # where neither a limit nor the length of the run is known
_HALF_BYTES = 2
_ZERO_STATE_BYTES = 12  # a master copy and Adam's two moments, all in fp32


class Saves(NamedTuple):
    each_mib: int
    at_once: int  # how many are on disk together
    count_is_known: bool
    least_mib: int  # in all, whatever the guessed settings turn out to be
    has_state: bool
    rotates: bool  # new checkpoints push old ones out


def saves_of(machine: Machine, model: Model, job: Job) -> Saves | None:
    if model.shape is None:
        return None
    resolved = resolve_choices(machine, model, model.shape, job, None)
    trainable = load_and_prepare(resolved, whole_model(model.shape), None).trainable
    params = sum(tensor.numel for tensor in trainable)
    weights = sum(tensor.size for tensor in trainable)
    optimizer = optimizer_for(resolved, trainable)
    state = optimizer.state + optimizer.paged
    least_weights, least_state = weights, 0 if job.is_assumed("optim") else state
    if job.is_assumed("dtype") or job.strategy not in (None, "ddp", "dp"):
        least_weights = params * _HALF_BYTES
        least_state = least_state * least_weights // max(weights, 1)
    if job.strategy in ("zero1", "zero2", "zero3"):
        weights, state = params * _HALF_BYTES, params * _ZERO_STATE_BYTES

    arguments = job.arguments
    if arguments.saving.strategy.lower() == "no":  # only a script may leave the final save out
        return Saves(weights // MIB, 1, True, least_weights // MIB * job.trainer_spec.saves_at_the_end, False, False)
    if arguments.save_only_model:
        state = least_state = 0
    saves, limit = _number_of_saves(job), _positive(arguments.save_total_limit)
    most = int(limit) + 1 if limit else None  # the oldest is deleted only after the newest is written
    count = max(1, min(saves, most or saves)) if saves is not None else most or _GUESSED_SAVES
    least = count * (least_weights + least_state) if saves and arguments.saving.is_given else least_weights
    return Saves((weights + state) // MIB, count, saves is not None, least // MIB, bool(state), bool(limit))


def _number_of_saves(job: Job) -> int | None:
    """How many checkpoints the run saves, or None where that depends on the size of the data."""
    strategy, max_steps = job.arguments.saving.strategy.lower(), _positive(job.arguments.max_steps)
    if strategy == "epoch" and not max_steps:
        return math.ceil(_positive(job.arguments.epochs) or job.trainer_spec.default_epochs)
    if strategy != "steps":
        return None
    every = _positive(job.arguments.saving.steps) or _DEFAULT_SAVE_STEPS
    if every < 1:  # a fraction of the whole run
        return int(1 / every)
    return int(max_steps // every) if max_steps else None


def _positive(number: float | None) -> float | None:
    return number if number and 1e-9 < number < 1e12 else None
