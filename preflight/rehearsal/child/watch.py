"""Watching the Trainer's steps for the failures that raise nothing."""

from __future__ import annotations

from functools import partial
from typing import Any, Sequence

import torch
import transformers

from .failure import SilentFailureError
from .meter import Meter

_SAMPLE = 4096
_MOVING_STEPS = 2  # the second runs with the optimizer's state in memory
_STILL_STEPS = 3


class Watch(transformers.TrainerCallback):
    def __init__(self, trainer: Any, layers: Sequence[Any], meter: Meter) -> None:
        self._layers, self._meter = layers, meter
        self._trained = [parameter for parameter in trainer.model.parameters() if parameter.requires_grad]
        self._last_sample = self._sample()
        self._with_gradient: set[int] = set()
        self._steps = self._moves = 0
        for parameter in self._trained:
            parameter.register_hook(partial(self._note_gradient, id(parameter)))
        trainer.training_step = partial(self._training_step, trainer.training_step)
        trainer.add_callback(self)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._steps += 1
        self._require_gradients()
        sample = self._sample()
        self._moves += not torch.equal(sample, self._last_sample)
        self._last_sample = sample
        is_stuck = not self._moves and not args.fp16 and self._steps >= _STILL_STEPS
        if self._moves >= _MOVING_STEPS or is_stuck:
            control.should_training_stop = True

    def require_movement(self) -> None:
        if not self._moves:
            raise SilentFailureError("weights-unchanged", f"no weight had changed after {self._steps} steps")

    def _training_step(self, step: Any, *arguments: Any, **options: Any) -> Any:
        self._meter.enter("train", "forward")
        loss = step(*arguments, **options)
        self._meter.enter("train", "optimizer")
        if not torch.isfinite(loss).all():
            raise SilentFailureError("loss-not-finite", f"the loss was {loss.item()} at step {self._steps + 1}")
        return loss

    def _note_gradient(self, parameter_id: int, gradient: Any) -> None:
        self._with_gradient.add(parameter_id)

    def _require_gradients(self) -> None:
        """Raise SilentFailureError if trainable weights got no gradient.

        Whole layers are checked, since an expert that no token chose rightly gets none.
        """
        by_layer = [[id(each) for each in layer.parameters() if each.requires_grad] for layer in self._layers]
        cut_off = [ids for ids in by_layer if ids and self._with_gradient.isdisjoint(ids)]
        if cut_off or not self._with_gradient:
            where = f" in {len(cut_off)} of {len(by_layer)} layers" if cut_off else ""
            raise SilentFailureError("missing-gradients", f"the trainable weights got no gradient{where}")

    def _sample(self) -> Any:
        pieces = [each.detach().reshape(-1)[:_SAMPLE].cpu().float() for each in self._trained]
        return torch.cat(pieces).nan_to_num()
