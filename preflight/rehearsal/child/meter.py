"""Peak GPU memory, moment by moment.

Each moment's peak grows in a straight line with the number of layers, but each at its own rate: the loss is the peak of
a shallow model, and the optimizer's step may be that of a deep one. So each is measured and extrapolated alone.
"""

from __future__ import annotations

import gc
from contextlib import contextmanager
from functools import partial
from typing import Any, Dict, Iterator, Sequence, Tuple

import torch
import transformers

Peaks = Dict[Tuple[str, str], int]  # bytes, by phase and moment


class Meter:
    def __init__(self, device: str) -> None:
        self.peaks: Peaks = {}
        self._is_on = device == "cuda"
        self._moment: tuple[str, str] | None = None
        self._left_over = 0
        gc.collect()
        if self._is_on:
            # The matrix library's workspaces outlive a run, and would be missing from the next one's figures.
            getattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)()
            torch.cuda.empty_cache()
            self._left_over = torch.cuda.memory_allocated()

    def enter(self, phase: str, moment: str) -> None:
        self.stop()
        self._moment = (phase, moment)

    def stop(self) -> None:
        if self._is_on:
            if self._moment:
                peak = torch.cuda.max_memory_allocated() - self._left_over
                self.peaks[self._moment] = max(peak, self.peaks.get(self._moment, 0))
            torch.cuda.reset_peak_memory_stats()
        self._moment = None

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Measure the loader's warm-up separately from the weights.

        From 4.50 the loader first allocates, and frees, one block for all the weights.
        """
        loader: Any = transformers.modeling_utils
        warm_up = getattr(loader, "caching_allocator_warmup", None)

        def warm_up_apart(*arguments: Any, **options: Any) -> None:
            self.enter("load", "warm-up")
            warm_up(*arguments, **options)  # type: ignore[misc]
            self.enter("load", "weights")

        self.enter("load", "weights")
        loader.caching_allocator_warmup = warm_up_apart
        try:
            yield
        finally:
            loader.caching_allocator_warmup = warm_up

    def split_backward(self, model: Any, layers: Sequence[Any]) -> None:
        """Measure the backward pass in parts.

        Activations peak as it starts at the head, and gradients as it ends at the embedding.
        """
        if self._is_on and layers:
            layers[-1].register_forward_hook(partial(self._enter_at_gradient, "layers' backward"))
            embedding = next((each for each in model.modules() if isinstance(each, torch.nn.Embedding)), None)
            if embedding is not None:
                embedding.register_forward_hook(partial(self._enter_at_gradient, "embedding's backward"))

    def _enter_at_gradient(self, moment: str, module: Any, inputs: Any, output: Any) -> None:
        tensor = output[0] if isinstance(output, (tuple, list)) else output
        if torch.is_tensor(tensor) and tensor.requires_grad:
            tensor.register_hook(lambda gradient: self.enter("train", moment))


def extrapolated(by_depth: dict[int, Peaks], layers: int) -> dict[str, int]:
    """Return each phase's peak at full depth, in MiB."""
    shallow, deep = min(by_depth), max(by_depth)
    phases = dict.fromkeys(("load", "prepare", "train"), 0)
    for (phase, moment), peak in by_depth[deep].items():
        growth = max(peak - by_depth[shallow].get((phase, moment), peak), 0) / max(deep - shallow, 1)
        phases[phase] = max(phases[phase], round((peak + growth * (layers - deep)) / 2**20))
    return phases
