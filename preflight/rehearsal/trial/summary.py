"""From the outcomes of the two runs to the record of a trial."""

from __future__ import annotations

from typing import Iterator, Sequence

from preflight.base.gaps import Gap
from preflight.job.record import Job
from preflight.rehearsal.child.blame import is_out_of_gpu_memory, is_same_place, summary
from preflight.rehearsal.child.rider.orders import STAGES
from preflight.rehearsal.record import Failure, Guard, Rehearsal, Size, Stage, Tried
from preflight.rehearsal.transcript import Event, failure_of
from preflight.rehearsal.trial.blame import doubt_about, holds_without_a_second_run
from preflight.rehearsal.trial.outcome import Outcome
from preflight.rehearsal.trial.whole import Whole, whole_job

_GAP = "rehearsal"
_RUN_IT = "Run the real job for a few steps: `preflight run -- COMMAND`."


def needs_deeper_run(first: Outcome, *, has_gpu: bool) -> bool:
    if first.failure is None:
        return first.has_trained and first.is_cut and first.all("trained")[0]["device"] == "cuda"
    if first.failure["kind"] in ("timeout", "killed") or is_out_of_gpu_memory(first.failure):
        return False
    is_open = not doubt_about(first.failure, first, has_gpu=has_gpu)
    return is_open and not holds_without_a_second_run(first.failure, first, has_gpu=has_gpu)


def trial_from(outcomes: Sequence[Outcome], guard: Guard, job: Job, *, has_gpu: bool) -> Rehearsal:
    first, last = outcomes[0], outcomes[-1]
    failure, doubt = _settled_failure(outcomes, has_gpu=has_gpu)
    passed = next((outcome for outcome in outcomes if outcome.has_trained), None)
    whole = whole_job(outcomes) if all(outcome.has_trained for outcome in outcomes) else Whole()
    models, sampled = first.all("model"), first.all("sampled")
    shape = passed.all("trained")[0]["shape"] if passed else ()
    overflow = failure if failure and is_out_of_gpu_memory(failure) and not doubt else None
    failures = [failure_of(failure)] if failure and not doubt and not overflow else []
    failures += [failure_of(event)._replace(kind="unsaved") for event in first.all("unsaved")[:1]]
    if last.ending.how == "exited" and not (failure or passed) and job.trains:
        failures.append(Failure("train", "no-step", "", "the command ended without one step of an optimizer"))
    unproved = [event["text"] for outcome in outcomes for event in outcome.all("unproved")]
    return Rehearsal(
        stages=tuple(_stages(passed or first, failure, doubt)),
        device="cuda" if has_gpu else "cpu",
        failures=tuple(failures),
        model_layers=models[0]["real_layers"] if models else None,
        size=Size(_layers(passed), True, *([0, 0, *shape][-2:])) if passed and not failure else None,
        memory=whole.memory,
        overflowed_in=overflow["stage"] if overflow else None,
        unproved=tuple(
            dict.fromkeys(
                [*([] if has_gpu else ["anything on a GPU: its kernels and its memory"]), *unproved, *whole.unproved]
            )
        ),
        interrupted=last.ending.how == "interrupted",
        tried=Tried(
            guard=guard,
            weights=("noise" if first.all("noise") else "disk") if models else None,
            rows=sampled[0]["rows"] if sampled else None,
            rows_kept=sampled[0]["kept"] if sampled else None,
            step_seconds=whole.step_seconds,
            steps=whole.steps,
            gaps=tuple(_gaps(outcomes, failure, doubt, job, shape[-1] if shape else 0)),
        ),
    )


def _layers(outcome: Outcome) -> int:
    return next((int(event["layers"]) for event in outcome.all("model")), 0)


def _settled_failure(outcomes: Sequence[Outcome], *, has_gpu: bool) -> tuple[Event | None, str]:
    """Return the failure to report, and why it may not be the job's own, if so."""
    first, last = outcomes[0], outcomes[-1]
    if first.failure and last is not first:
        is_confirmed = last.failure is not None and is_same_place(first.failure, last.failure)
        return (
            first.failure,
            "" if is_confirmed else "it didn't fail so with more layers, so the cutting may have caused this",
        )
    if last.failure is None:
        return None, ""
    doubt = doubt_about(last.failure, last, has_gpu=has_gpu)
    if last is not first and not is_out_of_gpu_memory(last.failure) and last.failure["kind"] != "timeout":
        doubt = doubt or "it failed only at one of the two depths"
    return last.failure, doubt


def _gaps(outcomes: Sequence[Outcome], failure: Event | None, doubt: str, job: Job, length: int) -> Iterator[Gap]:
    first = outcomes[0]
    if failure and doubt:
        yield Gap(_GAP, f"the trial stopped at its {failure['stage']} stage: {doubt} ({summary(failure)})", _RUN_IT)
    if outcomes[-1].ending.how == "unreached":
        reason = "a process of the job loaded torch without preflight's code, so the trial was ended"
        yield Gap(_GAP, reason, "Let the command keep the PYTHONPATH that it is given.")
    if any(event["is_a_folder"] for event in first.all("noise")) and not first.all("withheld"):
        yield Gap("model", "the model's folder has no weights, so noise stood in", "Download them.", phase="loading")
    is_partial = first.all("partly-read") or not all(event["is_scanned"] for event in first.all("sampled"))
    is_at_cut_off = not job.is_assumed("seq_len") and length >= job.seq_len
    if first.has_trained and is_partial and length and not is_at_cut_off:
        reason = f"only part of the data was read, and a row may be longer than the {length:,} tokens that were tried"
        yield Gap("data", reason, "Lower the cut-off to that length, or try the job on its longest rows.")
    if first.all("keeps-predictions") and first.all("sampled"):
        reason = "evaluation keeps every prediction on the GPU, and only a sample was evaluated"
        yield Gap(_GAP, reason, "Set eval_accumulation_steps to 1.")


def _stages(outcome: Outcome, failure: Event | None, doubt: str) -> Iterator[Stage]:
    """Yield each stage's result, and the time that the training process spent in it."""
    begun = [event for event in outcome.events if event["event"] == "begin"]
    own = [event for event in begun if event["pid"] == begun[-1]["pid"]]
    marks = [("import", outcome.began), *((event["stage"], event["at"]) for event in own)]
    seconds: dict[str, float] = {}
    for (stage, start), (_, end) in zip(marks, [*marks[1:], ("", outcome.ended)]):
        seconds[stage] = seconds.get(stage, 0) + end - start
    for name in STAGES:
        spent = round(seconds.get(name, 0), 2)
        if failure and failure["stage"] == name:
            yield Stage(name, "skipped", spent, doubt) if doubt else Stage(name, "failed", spent, summary(failure))
        elif name not in seconds:
            yield Stage(
                name, "skipped", reason="the job didn't do this" if outcome.has_trained else "it wasn't reached"
            )
        elif name == marks[-1][0] and outcome.ending.how != "exited":
            yield Stage(name, "skipped", spent, "it was ended here")
        else:
            yield Stage(name, "ok", spent)
