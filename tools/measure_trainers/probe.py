"""What rides in each process of a measured job: it makes the card look small, and notes steps and peaks.

In a trial it leaves the peaks alone, which are preflight's to read and reset.
"""

from __future__ import annotations

import atexit
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from preflight.rehearsal.child.after_import import patch_after_import
from tools.measure_trainers.rows import CONTEXT_MIB, MIB, append, as_lines

ORDERS = "MEASURE_TRAINERS"
NOTES_FILE, SNAPSHOT_FILE = "notes.jsonl", "snapshot.xz"

_MOST_EVENTS = 3_000_000
_SMALLEST_VOCABULARY = 20_000  # other embeddings are of positions


class Orders(NamedTuple):
    mail: str  # a folder that the job can write in, and the runner reads
    card_mib: int
    is_trial: bool
    is_timed: bool
    snapshot_id: str | None


def start() -> None:
    if ORDERS in os.environ:
        probe = Probe(Orders(**json.loads(os.environ[ORDERS])))
        patches = {"torch": probe.watch_torch, "transformers.training_args": _allow_the_cpu}
        patch_after_import({**patches, "pynvml": probe.shrink_nvml} if probe.orders.is_trial else patches)


class Probe:
    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self._card = orders.card_mib * MIB
        self._peaks = {"allocated": 0, "reserved": 0, "requested": 0}
        self._shapes: set[tuple[int, ...]] = set()
        self._allocations_by_step: list[int] = []
        self._has_had_turn = not orders.is_timed
        self._torch: Any = None

    def shrink_nvml(self, pynvml: Any) -> None:
        """Show preflight an empty card of the job's size, whatever the jobs beside it hold."""
        size = self._card + CONTEXT_MIB * MIB
        pynvml.nvmlDeviceGetMemoryInfo = lambda *_, **__: SimpleNamespace(total=size, free=size, used=0, reserved=0)
        for name in [name for name in vars(pynvml) if name.startswith("nvmlDeviceGet") and "RunningProcesses" in name]:
            setattr(pynvml, name, lambda *_: [])

    def watch_torch(self, torch: Any) -> None:
        from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

        self._torch, real_info = torch, torch.cuda.mem_get_info

        def mem_get_info(device: Any = None) -> tuple[int, int]:
            real_info(device)  # which starts CUDA, as the job expects
            return self._card - torch.cuda.memory_reserved(), self._card

        torch.cuda.mem_get_info = torch.cuda.memory.mem_get_info = mem_get_info
        torch.cuda._lazy_call(self._as_cuda_starts)
        register_optimizer_step_pre_hook(self._wait_for_turn)
        register_optimizer_step_post_hook(self._end_step)
        if not self.orders.is_trial:
            self._survive_resets()
            self._watch_tokens()
            atexit.register(self._finish, os.getpid())

    def _as_cuda_starts(self) -> None:
        torch = self._torch
        torch._C._cuda_setMemoryFraction(min(1.0, self._card / torch._C._cudart.cudaMemGetInfo(0)[1]), 0)
        if self.orders.snapshot_id:
            torch.cuda.memory._record_memory_history(context="alloc", stacks="python", max_entries=_MOST_EVENTS)

    def _survive_resets(self) -> None:
        reset = getattr(self._torch._C, "_cuda_resetPeakMemoryStats", None)

        def read_and_reset(device: int) -> None:
            self._read()
            reset(device)  # type: ignore[misc]

        self._torch._C._cuda_resetPeakMemoryStats = read_and_reset

    def _watch_tokens(self) -> None:
        torch, shapes, embed = self._torch, self._shapes, self._torch.nn.Embedding.forward

        def forward(self: Any, input: Any) -> Any:
            if self.num_embeddings > _SMALLEST_VOCABULARY and not torch.compiler.is_compiling():
                shapes.add(tuple(input.shape))
            return embed(self, input)

        torch.nn.Embedding.forward = forward

    def _wait_for_turn(self, *_: Any) -> None:
        """Wait in the first step, which is never timed, until the other jobs are paused."""
        if not self._has_had_turn:
            self._has_had_turn = True
            self._note("ready")
            while not Path(self.orders.mail, str(os.getpid())).exists():
                time.sleep(0.02)

    def _end_step(self, *_: Any) -> None:
        if self.orders.is_trial:
            self._note("step")
            return
        if self._torch.cuda.is_initialized():
            self._torch.cuda.synchronize()
        self._note("step")
        self._allocations_by_step.append(self._read().get("allocation", {}).get("all", {}).get("allocated", 0))

    def _read(self) -> dict[str, Any]:
        """Return the allocator's figures, and keep their peaks. There are none before CUDA starts."""
        stats: dict[str, Any] = self._torch.cuda.memory_stats_as_nested_dict()
        for name, peak in self._peaks.items():
            self._peaks[name] = max(peak, stats.get(f"{name}_bytes", {}).get("all", {}).get("peak", 0))
        return stats

    def _finish(self, pid: int) -> None:
        if pid != os.getpid():  # a forked worker
            return
        stats = self._read()
        self._note(
            "peaks",
            **{f"peak_{name}_mib": round(peak / MIB) for name, peak in self._peaks.items()},
            token_shapes=sorted((shape for shape in self._shapes if shape), key=lambda s: -s[0] * s[-1])[:3],
            alloc_retries=stats.get("num_alloc_retries", 0),
            allocator=os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF"),
        )
        if self.orders.snapshot_id and self._peaks["allocated"]:
            self._save_snapshot(stats["allocation"]["all"]["allocated"])

    def _save_snapshot(self, allocations: int) -> None:
        import gc
        import lzma

        from tools.measure_trainers.snapshot import compact

        gc.disable()  # it would go through millions of new objects again and again
        taken = self._torch.cuda.memory._snapshot()
        snapshot = compact(taken["device_traces"][0], self._allocations_by_step)
        is_whole = sum(event[0] == "a" for event in snapshot["events"]) == allocations
        about = {"id": self.orders.snapshot_id, "is_whole": is_whole, "settings": taken.get("allocator_settings")}
        content = lzma.compress(as_lines([{**about, **snapshot}]), preset=3)
        Path(self.orders.mail, f"{os.getpid()}-{SNAPSHOT_FILE}").write_bytes(content)

    def _note(self, event: str, **content: Any) -> None:
        with suppress(FileNotFoundError):  # the runner has ended the job
            note = {"event": event, "pid": os.getpid(), "at": time.time(), **content}
            append(Path(self.orders.mail, NOTES_FILE), as_lines([note]))


def _allow_the_cpu(module: Any) -> None:
    """Let a job that asks for bf16 start where there is no GPU, so that a command can be proved beforehand."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        check = module.TrainingArguments.__post_init__

        def post_init(arguments: Any) -> None:
            arguments.use_cpu = True
            check(arguments)

        module.TrainingArguments.__post_init__ = post_init
