"""A job's first steps, replayed through the allocator."""

from __future__ import annotations

from typing import Sequence

from preflight.memory.allocator.caching import Allocator, Handle, free
from preflight.memory.allocator.loaded import each_tensor, loading_script
from preflight.memory.allocator.script import Script, script_of
from preflight.memory.step import Cycle, workspace_size

_STEPS = 3  # the first makes the optimizer's state, and the second lays the batch out around it
_MOMENTS = 2


class Replay:
    def __init__(self, cycle: Cycle, *, in_full: bool = False) -> None:
        self.cycle = cycle
        self.batch, self.update, self.evaluation = (script_of(part, in_full=in_full) for part in cycle.journals)
        self.trained = [tensor for tensor in each_tensor(cycle.resident.trainable) if not tensor.unused]

    def run(self, allocator: Allocator, *, warms_up: bool = True, empties: bool = False, steps: int = _STEPS) -> None:
        """Load the model and train it. Raises FullError where the allocator's limit stops that."""
        cycle, workspace = self.cycle, workspace_size(self.cycle.resolved)
        loading = loading_script(cycle.resolved, cycle.resident, warms_up=warms_up)
        _play(loading, allocator)
        for _ in range(cycle.kept // cycle.resident.weights):
            _play(loading_script(cycle.resolved, cycle.resident._replace(adapters=0), warms_up=warms_up), allocator)
        if rest := cycle.kept % cycle.resident.weights:
            allocator.allocate(rest)
        if empties:
            allocator.empty_cache()
        allocator.allocate(workspace)
        for step in range(steps):
            gradients = _play(self.batch, allocator, workspace=0 if step else workspace)
            if cycle.resolved.job.grad_accum > 1:
                _play(self.batch, allocator, adds_gradients=True)
            if step == 0:
                self._make_state(allocator)
            _play(self.update, allocator)
            for handle in gradients:
                free(handle)
        _play(self.evaluation, allocator)

    def _make_state(self, allocator: Allocator) -> None:
        numel, state = sum(tensor.numel for tensor in self.trained), self.cycle.optimizer.state
        for tensor in self.trained if state else ():
            for _ in range(_MOMENTS):
                allocator.allocate(max(1, tensor.numel * state // numel // _MOMENTS))


def _play(script: Script, allocator: Allocator, *, workspace: int = 0, adds_gradients: bool = False) -> Sequence[Handle]:
    """Run a script, and return the gradients that it leaves."""
    handles: list[Handle] = []
    gradients = []
    for action, value in script.actions:
        if action == "allocate":
            handles.append(allocator.allocate(value))
        elif action == "free" or (action == "gradient" and adds_gradients):
            free(handles[value])
        elif action == "gradient":
            gradients.append(handles[value])
        elif workspace:
            allocator.allocate(workspace)
    return gradients
