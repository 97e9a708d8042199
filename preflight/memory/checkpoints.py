"""How much the Trainer writes to its output folder."""

from __future__ import annotations

import math
from typing import NamedTuple

from preflight.job.record import Job
from preflight.job.values import number_in
from preflight.machine.record import Machine
from preflight.memory.loading import MIB, load_and_prepare
from preflight.memory.module_group import whole_model
from preflight.memory.resolved_job import resolve_job
from preflight.memory.step import optimizer_for
from preflight.model.record import Model

_DEFAULT_SAVE_STEPS = 500
_DEFAULT_EPOCHS = 3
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
    resolved = resolve_job(machine, model, model.shape, job, None)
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

    strategy = str(job.train_args.get("save_strategy", "steps")).lower()
    if strategy in ("no", "false"):  # YAML reads a bare `no` as false. Only a script may leave the final save out.
        return Saves(weights // MIB, 1, True, least_weights // MIB * (job.trainer != "transformers"), False, False)
    if str(job.train_args.get("save_only_model")).lower() == "true":
        state = least_state = 0
    saves, limit = _number_of_saves(job, strategy), _positive(job, "save_total_limit")
    most = int(limit) + 1 if limit else None  # the oldest is deleted only after the newest is written
    count = max(1, min(saves, most or saves)) if saves is not None else most or _GUESSED_SAVES
    is_stated = "save_strategy" in job.train_args or "save_steps" in job.train_args
    least = count * (least_weights + least_state) if saves and is_stated else least_weights
    return Saves((weights + state) // MIB, count, saves is not None, least // MIB, bool(state), bool(limit))


def _number_of_saves(job: Job, strategy: str) -> int | None:
    """How many checkpoints the run saves, or None where that depends on the size of the data."""
    max_steps = _positive(job, "max_steps")
    if strategy == "epoch" and not max_steps:
        epochs = _positive(job, "num_train_epochs") or _positive(job, "num_epochs")
        return math.ceil(epochs or (1 if job.trainer == "axolotl" else _DEFAULT_EPOCHS))
    if strategy != "steps":
        return None
    every = _positive(job, "save_steps") or _DEFAULT_SAVE_STEPS
    if every < 1:  # a fraction of the whole run
        return int(1 / every)
    return int(max_steps // every) if max_steps else None


def _positive(job: Job, key: str) -> float | None:
    number = number_in(job.train_args.get(key))
    return number if 1e-9 < number < 1e12 else None
