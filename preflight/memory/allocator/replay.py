"""A job's loading and its first steps, replayed through the allocator."""

from __future__ import annotations

import math

from preflight.memory.allocator.caching import Allocator, Handle, free
from preflight.memory.allocator.loaded import loading_script, state_script
from preflight.memory.allocator.script import Script, script_of
from preflight.memory.allocator.settings import LARGEST_SMALL_BLOCK, Settings
from preflight.memory.step import Cycle, workspace_size

_STEPS = 3  # the first makes the optimizer's state, and the next lay the batch out around it


class Replay:
    def __init__(self, cycle: Cycle, settings: Settings) -> None:
        self._cycle, self._settings = cycle, settings
        self._batch, self._update, self._evaluation = map(script_of, cycle.journals)
        self._loading = loading_script(cycle.resolved, cycle.resident)
        self._state = state_script(cycle.resident.trainable, cycle.optimizer.state)

    def peak_reserved(self, limit: float = math.inf) -> int:
        """The most bytes that the allocator holds. It is above `limit` only where the job would run out of memory."""
        resolved, run = self._cycle.resolved, _Run(Allocator(self._settings, limit))
        self._load(run)
        workspace = workspace_size(resolved)
        run.allocator.allocate(workspace)
        for step in range(_STEPS):
            before = run.allocator.large.growths
            gradients = run.play(self._batch, workspace=0 if step else workspace)
            if resolved.job.grad_accum > 1:
                run.play(self._batch, adds_gradients=True)
            if step == 0:
                run.play(self._state)
            run.play(self._update)
            for handle in gradients:
                free(handle)
            if step and run.allocator.large.growths == before:  # then each step is like this one
                break
        run.play(self._evaluation)
        return run.allocator.peak_reserved

    def _load(self, run: _Run) -> None:
        resident, kept, loaded = self._cycle.resident, self._cycle.kept, self._loading.alive
        copies = 1 + kept // max(1, loaded)  # a reference model is loaded likewise
        for _ in range(copies):
            run.play(self._loading)
        gradients = sum(tensor.size for tensor in resident.trainable if not tensor.unused)
        # The trace may hold more than the scripts, such as buffers, or less, where weights are moved to the host.
        unnamed = resident.weights + resident.adapters + kept - copies * loaded + gradients - self._batch.gradients
        run.small += unnamed
        run.allocator.hold_small(run.small)
        if unnamed < -LARGEST_SMALL_BLOCK:
            run.allocator.empty_cache()


class _Run:
    def __init__(self, allocator: Allocator) -> None:
        self.allocator = allocator
        self.small = 0  # the bytes of the small blocks that stay

    def play(self, script: Script, *, workspace: int = 0, adds_gradients: bool = False) -> list[Handle]:
        """Run a script, and return the gradients that it leaves. With `adds_gradients`, those exist already."""
        allocator, gradients = self.allocator, []
        handles: list[Handle] = []
        for action, value, small, small_gradients in script.actions:
            if action == "allocate":
                allocator.hold_small(
                    self.small + small + (script.small_gradients if adds_gradients else small_gradients)
                )
                handles.append(allocator.allocate(value))
            elif action == "free" or (action == "gradient" and adds_gradients):
                free(handles[value])
            elif action == "gradient":
                gradients.append(handles[value])
            elif workspace:
                allocator.allocate(workspace)
        self.small += script.small
        return gradients
