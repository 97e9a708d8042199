"""A job's loading and its first steps, replayed through the allocator."""

from __future__ import annotations

import math

from preflight.memory.allocator.caching import Allocator, Handle, free
from preflight.memory.allocator.loaded import loading_script, state_script
from preflight.memory.allocator.script import Script, script_of
from preflight.memory.allocator.settings import Settings
from preflight.memory.step import Cycle, workspace_size

_STEPS = 3  # the first makes the optimizer's state, and the next lay the batch out around it


def peak_reserved(cycle: Cycle, settings: Settings, limit: float = math.inf) -> int:
    """The most bytes that the allocator holds. It is above `limit` only where the job would run out of memory."""
    resolved, resident = cycle.resolved, cycle.resident
    batch, update, evaluation = map(script_of, cycle.journals)
    run, workspace = _Run(Allocator(settings, limit)), workspace_size(resolved)
    loading = loading_script(resolved, resident)
    copies = max(1, (loading.alive + cycle.kept) // max(1, loading.alive))  # a reference model is loaded likewise
    for _ in range(copies):
        run.play(loading)
    gradients = sum(tensor.size for tensor in resident.trainable if not tensor.unused)
    # The trace may hold more than these scripts, such as buffers, or less, where weights are moved to the host.
    unnamed = resident.weights + resident.adapters + cycle.kept - copies * loading.alive + gradients - batch.gradients
    run.small += unnamed
    run.allocator.allocate(workspace)
    for step in range(_STEPS):
        before = run.allocator.large.growths
        kept = run.play(batch, workspace=0 if step else workspace)
        if resolved.job.grad_accum > 1:
            run.play(batch, adds_gradients=True)
        if step == 0:
            run.play(state_script(resident.trainable, cycle.optimizer.state))
        run.play(update)
        for handle in kept:
            free(handle)
        if step and run.allocator.large.growths == before:  # then each step is like this one
            break
    run.play(evaluation)
    return run.allocator.peak_reserved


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
                allocator.counted = self.small + small + (script.small_gradients if adds_gradients else small_gradients)
                handles.append(allocator.allocate(value))
            elif action == "free" or (action == "gradient" and adds_gradients):
                free(handles[value])
            elif action == "gradient":
                gradients.append(handles[value])
            elif workspace:
                allocator.allocate(workspace)
        self.small += script.small
        return gradients
