"""Following the job's steps, whatever loop takes them, and ending it once they have shown enough."""

from __future__ import annotations

import atexit
import math
import os
import sys
import time
import traceback
from functools import partial
from typing import Any, NoReturn

from ..failure import SilentFailureError, describe
from .batches import Batches
from .moments import METER
from .ride import Ride, wrap

_FEWEST_STEPS = 2  # the second runs with the optimizer's state in memory
# On a GPU, further steps are timed while they are quick.
_MOST_STEPS, _TIMED_SECONDS = 8, 1.5


class Steps:
    def __init__(self, ride: Ride, torch: Any) -> None:
        self.ride, self.torch = ride, torch
        self.batches = Batches(ride, torch)
        self.trainer: Any = None  # transformers' Trainer, which then says when a step ends
        self._ends: list[float] = []
        self._losses: list[Any] = []
        self._trained: set[int] = set()
        self._with_gradient: set[int] = set()
        self._has_new_gradients = False

    @property
    def are_enough(self) -> bool:
        if len(self._ends) < _FEWEST_STEPS:
            return False
        # Ranks must agree on the last step, so they can't go by their clocks.
        is_timed = self.ride.has_gpu and int(os.environ.get("WORLD_SIZE", "1")) == 1
        return not is_timed or len(self._ends) >= _MOST_STEPS or self._ends[-1] - self._ends[0] > _TIMED_SECONDS

    def backward(self, original: Any, tensors: Any, *arguments: Any, **keywords: Any) -> Any:
        if METER.is_in_backward:  # reentrant checkpointing, or a loss that is worked out in chunks
            return original(tensors, *arguments, **keywords)
        self._has_new_gradients = True
        if not self.ride.models and _is_importing():  # Unsloth tests its kernels so
            return original(tensors, *arguments, **keywords)
        self.ride.wait_for_turn()
        self.ride.enter("train")
        if not self._losses:
            self._watch_gradients()
        if self.torch.is_tensor(tensors) and tensors.numel() == 1:
            self._losses.append(tensors.detach())
        METER.start_backward()
        try:
            return original(tensors, *arguments, **keywords)
        finally:
            METER.end_backward()

    def before_optimizer(self, *_: Any) -> None:
        if not METER.is_in_backward:
            METER.enter("train", "optimizer")

    def after_optimizer(self, *_: Any) -> None:
        if self.trainer is None and self._has_new_gradients and not METER.is_in_backward:
            self.end_step()
            if self.are_enough:
                self.ride.unproved("any evaluation and saving in the script's own loop")
                self.finish()

    def end_step(self) -> None:
        if self.torch.cuda.is_initialized():
            self.torch.cuda.synchronize()
        self._ends.append(time.perf_counter())
        self._has_new_gradients = False
        METER.enter("train", "between passes")

    def finish(self, total_steps: int | None = None) -> NoReturn:
        self._report(total_steps)
        self.ride.end()

    def at_exit(self) -> None:
        """Report a script's own loop that has ended by itself, with fewer steps than a trial takes."""
        if self._ends and self.trainer is None and not self.ride.has_failed:
            self._report(len(self._ends))

    def _report(self, total_steps: int | None) -> None:
        METER.read()
        if failure := self._silent_failure():
            self.ride.send("failed", **describe("train", failure))
            return
        self.ride.send(
            "trained",
            rank=int(os.environ.get("RANK", "0")),
            device="cuda" if METER.peaks else "cpu",
            steps=len(self._ends),
            total_steps=total_steps,
            step_seconds=min((end - start for start, end in zip(self._ends, self._ends[1:])), default=None),
            peaks=METER.peaks,
            params=self._count_parameters(),
            shape=self.batches.shape,
        )

    def _parameters(self) -> list[Any]:
        models = (reference() for reference in self.ride.models)
        return [parameter for model in models if model is not None for parameter in model.parameters()]

    def _count_parameters(self) -> tuple[int, int]:
        """Return the first model's parameters, and those of them that are trained. 4-bit ones are stored in pairs."""
        model = self.ride.models[0]() if self.ride.models else None
        sizes = [
            (math.prod(getattr(getattr(each, "quant_state", None), "shape", None) or each.shape), each.requires_grad)
            for each in (model.parameters() if model is not None else ())
        ]
        return sum(size for size, _ in sizes), sum(size for size, is_trained in sizes if is_trained)

    def _watch_gradients(self) -> None:
        # FSDP computes with other tensors than the parameters that the model shows.
        sharding = sys.modules.get("torch.distributed")
        if not (sharding and sharding.is_available() and sharding.is_initialized()):
            for parameter in filter(lambda each: each.requires_grad, self._parameters()):
                self._trained.add(id(parameter))
                parameter.register_hook(partial(self._note_gradient, id(parameter)))

    def _note_gradient(self, parameter_id: int, gradient: Any) -> None:
        self._with_gradient.add(parameter_id)

    def _silent_failure(self) -> SilentFailureError | None:
        losses = [float(loss) for loss in self._losses]
        if self.batches.are_all_masked:
            return SilentFailureError("labels-masked", "every label of every batch was -100, so nothing is learned")
        if losses and not math.isfinite(losses[0]):
            return SilentFailureError("loss-not-finite", f"the loss of the first batch was {losses[0]}")
        if self._trained and not self._with_gradient:
            return SilentFailureError("missing-gradients", "the trainable weights got no gradient")
        # Where a job learns from its own answers, those of a few layers all earn the same reward.
        if losses and not any(losses) and not METER.has_generated and not self.batches.are_prompts:
            return SilentFailureError("loss-zero", "the loss was 0 for every batch")
        return None


def _is_importing() -> bool:
    return any(frame.f_code.co_name == "_find_and_load" for frame, _ in traceback.walk_stack(None))


_steps: list[Steps] = []


def current_steps() -> Steps:
    return _steps[0]


def watch_torch(ride: Ride, torch: Any) -> None:
    steps = Steps(ride, torch)
    _steps.append(steps)
    atexit.register(steps.at_exit)
    METER.survive_resets(torch)
    wrap(torch.autograd, "backward")(steps.backward)
    wrap(torch.utils.data.DataLoader, "__iter__")(steps.batches.iterate)

    optimizers = sys.modules["torch.optim.optimizer"]
    if hasattr(optimizers, "register_optimizer_step_post_hook"):  # from torch 2.0
        optimizers.register_optimizer_step_pre_hook(steps.before_optimizer)
        optimizers.register_optimizer_step_post_hook(steps.after_optimizer)
