"""The whole model's memory and time, by the straight line through two depths."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Sequence

from preflight.rehearsal.record import Measured
from preflight.rehearsal.transcript import Event
from preflight.rehearsal.trial.outcome import Outcome

_MIB = 2**20
_PHASES = ("load", "prepare", "train")


class Whole(NamedTuple):
    memory: Measured | None = None
    step_seconds: float | None = None
    steps: int | None = None
    unproved: tuple[str, ...] = ()


def whole_job(outcomes: Sequence[Outcome]) -> Whole:
    """Return what runs that all trained say of the whole job."""
    shallow, deep = (
        sorted(outcome.all("trained"), key=lambda event: event["rank"]) for outcome in (outcomes[0], outcomes[-1])
    )
    if shallow[0]["device"] != "cuda":
        return Whole()
    if any(event["spoils_memory"] for outcome in outcomes for event in outcome.all("unproved")):
        return Whole()
    steps = _steps(outcomes[0])
    if min(shallow[0]["steps"], deep[0]["steps"]) < min(2, steps or 2):
        return Whole(unproved=("memory: the sample of the data was too small for two steps",))
    reach = _reach(outcomes[0].all("model"), outcomes[-1].all("model"))
    if reach is None:
        return Whole(unproved=("memory: the job's models are of different depths",))
    if shallow[0]["shape"] != deep[0]["shape"] and not _are_alike(shallow[0]["shape"], deep[0]["shape"]):
        return Whole(unproved=("memory: the two runs met batches of different sizes",))

    per_gpu = [
        _peaks(low["peaks"].get(device, {}), peaks, reach)
        for low, high in zip(shallow, deep)
        for device, peaks in high["peaks"].items()
    ]
    fullest = max(per_gpu, key=lambda peaks: max(peaks.values()))
    memory = Measured(
        tuple(dict.fromkeys(int(event["layers"]) for outcome in outcomes for event in outcome.all("model")[:1]))
        or (0,),
        load_peak_mib=fullest["load"],
        prepare_peak_mib=fullest["prepare"],
        train_peak_mib=fullest["train"],
        peak_allocated_mib=max(fullest.values()),
        per_gpu_mib=tuple(max(peaks.values()) for peaks in per_gpu),
        params=round(_line(shallow[0]["params"][0], deep[0]["params"][0], reach)),
        trainable_params=round(_line(shallow[0]["params"][1], deep[0]["params"][1], reach)),
    )
    times = (shallow[0]["step_seconds"], deep[0]["step_seconds"])
    return Whole(memory, round(_line(*times, reach), 3) if all(times) else None, steps)


def _line(shallow: float, deep: float, reach: float) -> float:
    return deep + max(deep - shallow, 0) * reach


def _reach(shallow: Sequence[Event], deep: Sequence[Event]) -> float | None:
    """Return how far past the deeper run the whole model lies, in units of the distance between the two runs."""
    reaches = {
        (high["real_layers"] - high["layers"]) / (high["layers"] - low["layers"])
        for low, high in zip(shallow, deep)
        if high["layers"] > low["layers"]
    }
    return next(iter(reaches), 0.0) if len(reaches) <= 1 else None


def _are_alike(one: Sequence[int], other: Sequence[int]) -> bool:
    return len(one) == len(other) and all(abs(a - b) <= max(a, b) / 100 for a, b in zip(one, other))


def _peaks(shallow: Mapping[str, int], deep: Mapping[str, int], reach: float) -> dict[str, int]:
    """Return each phase's peak in MiB."""
    growths = {moment: max(peak - shallow[moment], 0) for moment, peak in deep.items() if moment in shallow}
    phases = dict.fromkeys(_PHASES, 0)
    for moment, peak in deep.items():
        phase = moment.partition(":")[0]
        growth = _growth_in_the_middle(moment, growths) if "middle" in moment else growths.get(moment, 0)
        phases[phase] = max(phases[phase], round((peak + growth * reach) / _MIB))
    return phases


def _growth_in_the_middle(moment: str, growths: Mapping[str, int]) -> int:
    """Return how much a moment of the middle layers grows between the runs, which is within what the two ends do.

    The shallower run may have no middle, or lack the hungriest kind of layer there.
    """
    least, most = sorted(growths.get(moment.replace("middle", end), 0) for end in ("first", "last"))
    return min(growths.get(moment, least), most)


def _steps(outcome: Outcome) -> int | None:
    """Return the real job's number of steps. The Trainer has worked out those for the sample."""
    steps = outcome.all("trained")[0]["total_steps"]
    sampled = [event for event in outcome.all("sampled") if event["pid"] == outcome.all("trained")[0]["pid"]]
    if not steps or not sampled or any(event["has_max_steps"] for event in outcome.all("schedule")):
        return steps or None
    largest = max(sampled, key=lambda event: event["rows"] or float("inf"))
    # Several datasets may be joined in any proportion.
    is_plain = largest["rows"] and all(
        event["rows"] <= largest["rows"] / 4 for event in sampled if event is not largest
    )
    return round(steps * largest["rows"] / largest["kept"]) if is_plain else None
