"""What a rehearsal showed."""

from __future__ import annotations

from typing import Literal, NamedTuple

from preflight.base.gaps import Gap
from preflight.explain.record import Cause

Outcome = Literal["ok", "failed", "skipped"]
Guard = Literal["landlock", "bubblewrap", "none"]  # what kept a trial from writing outside its scratch folder


class Stage(NamedTuple):
    name: str
    outcome: Outcome
    seconds: float = 0.0
    reason: str = ""


class Frame(NamedTuple):
    path: str  # from the package down
    line: int
    function: str
    code: str = ""


class Failure(NamedTuple):
    stage: str
    kind: str  # "exception", "reload", "crash", "killed", "timeout", or that of a silent failure
    type: str  # the root exception's class; empty where nothing was raised
    message: str
    frame: Frame | None = None
    synchronous: bool = False  # CUDA ran each kernel to its end, so the frame is the operation at fault
    causes: tuple[Cause, ...] = ()
    own_frame: Frame | None = None  # the last one in the user's own files

    @property
    def text(self) -> str:
        return ": ".join(filter(None, (self.type, self.message)))


class Size(NamedTuple):
    """The last model that went through every stage."""

    layers: int
    real_width: bool
    batch_size: int
    seq_len: int


class Measured(NamedTuple):
    """Tensors on the GPU, measured at these depths and extrapolated to all the layers."""

    depths: tuple[int, ...]
    load_peak_mib: int
    prepare_peak_mib: int
    train_peak_mib: int
    peak_allocated_mib: int
    # Only from a trial.
    per_gpu_mib: tuple[int, ...] = ()
    params: int = 0
    trainable_params: int = 0


class Tried(NamedTuple):
    """What only a trial of the user's own command has."""

    guard: Guard = "none"
    weights: Literal["disk", "noise"] | None = None
    rows: int | None = None  # of the first dataset that was cut to a sample, if they are known
    rows_kept: int | None = None
    step_seconds: float | None = None  # of the whole model, on the largest batch
    steps: int | None = None  # of the whole job
    gaps: tuple[Gap, ...] = ()  # what kept the trial from settling the job


class Rehearsal(NamedTuple):
    stages: tuple[Stage, ...]
    device: Literal["cuda", "cpu"] | None = None  # None where it ended before that was known
    failures: tuple[Failure, ...] = ()
    model_layers: int | None = None
    size: Size | None = None
    memory: Measured | None = None
    overflowed_in: str | None = None  # the stage in which fewer layers than the job's already filled the GPU
    unproved: tuple[str, ...] = ()
    interrupted: bool = False
    tried: Tried | None = None  # None for a stand-in job

    @property
    def noun(self) -> str:
        return "trial" if self.tried else "rehearsal"

    @property
    def has_trained_for_real(self) -> bool:
        """Return whether the user's own command went through its steps."""
        return self.tried is not None and self.size is not None

    def passed(self, stage: str) -> bool:
        return any(one.name == stage and one.outcome == "ok" for one in self.stages)
