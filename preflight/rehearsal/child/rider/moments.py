"""Peak GPU memory in each moment of any job, told apart by hooks on the first and last layers.

Each moment's peak grows in a straight line with the number of layers, at a rate of its own. The layers in the middle
share one moment, since memory rises or falls steadily across them.
"""

from __future__ import annotations

import sys
from functools import partial
from typing import Any, Sequence

from .ride import wrap


class Meter:
    def __init__(self) -> None:
        self.peaks: dict[int, dict[str, int]] = {}  # bytes, by device and "phase: moment"
        self.is_in_backward = False
        self.is_evaluating = False
        self.has_generated = False
        self._moment = "load: start"
        self._passes = 0  # since the last backward pass
        self._pass = ""

    def enter(self, phase: str, moment: str) -> None:
        if self._moment != f"{phase}: {moment}":
            self.read()
            self._moment = f"{phase}: {moment}"

    def read(self) -> None:
        """Credit the peak since the last reading to the current moment."""
        cuda = sys.modules["torch"].cuda
        if not cuda.is_initialized() or cuda.is_current_stream_capturing():
            return
        for device in self.peaks if len(self.peaks) == cuda.device_count() else range(cuda.device_count()):
            if peak := cuda.memory_stats_as_nested_dict(device).get("allocated_bytes", {}).get("all", {}).get("peak"):
                peaks = self.peaks.setdefault(device, {})
                peaks[self._moment] = max(peak, peaks.get(self._moment, 0))
                sys.modules["torch"]._C._cuda_resetPeakMemoryStats(device)

    def survive_resets(self, torch: Any) -> None:
        """Read the peak before the job resets it, as the Trainer's own tracker does."""

        def reset(original: Any, *arguments: Any, **keywords: Any) -> None:
            self.read()
            original(*arguments, **keywords)

        for module in (torch.cuda, torch.cuda.memory):
            wrap(module, "reset_peak_memory_stats")(reset)

    def split_at(self, layers: Sequence[Any], *, starts_a_pass: bool) -> None:
        if not sys.modules["torch"].cuda.is_available():
            layers = layers[:1]
        stack = "" if starts_a_pass else "decoder's "
        for position, layer in enumerate(layers):
            place = "first" if position == 0 else "last" if position == len(layers) - 1 else "middle"
            layer.register_forward_pre_hook(partial(_before_layer, stack, place))
            layer.register_forward_hook(partial(_after_layer, stack, place))

    def before_layer(self, stack: str, place: str, inputs: tuple[Any, ...]) -> None:
        if self.is_in_backward:  # checkpointing runs the layer again
            self.enter("train", f"backward, {stack}{place} layer")
            return
        if place == "first" and not stack:
            shape: Any = getattr(inputs[0], "shape", ()) if inputs else ()
            if len(shape) == 3 and shape[1] == 1 and not sys.modules["torch"].is_grad_enabled():
                self._pass, self.has_generated = "generation", self.has_generated or not self.is_evaluating
            else:
                self._passes += 1
                self._pass = "evaluation" if self.is_evaluating else f"pass {self._passes}"
        self.enter("train", self._pass if self._pass == "generation" else f"{self._pass}, {stack}{place} layer")

    def after_layer(self, stack: str, place: str, output: Any) -> None:
        if self.is_in_backward or self._pass == "generation":
            return
        if place == "last":
            self.enter("train", f"{self._pass}, after the {stack}layers")
        tensor = output[0] if isinstance(output, (tuple, list)) else output
        if getattr(tensor, "requires_grad", False):
            tensor.register_hook(lambda _: self.enter("train", f"backward, {stack}{place} layer"))

    def start_backward(self) -> None:
        self.enter("train", "backward, head")
        self.is_in_backward = True

    def end_backward(self) -> None:
        self.enter("train", "between passes")
        self.is_in_backward, self._passes = False, 0


METER = Meter()


# These are functions of the module, so that a model with them can still be copied and pickled.
def _before_layer(stack: str, place: str, layer: Any, inputs: tuple[Any, ...]) -> None:
    if not _is_compiling():
        METER.before_layer(stack, place, inputs)


def _after_layer(stack: str, place: str, layer: Any, inputs: Any, output: Any) -> None:
    if not _is_compiling():
        METER.after_layer(stack, place, output)


def _is_compiling() -> bool:
    import torch

    return hasattr(torch, "compiler") and hasattr(torch.compiler, "is_compiling") and torch.compiler.is_compiling()
