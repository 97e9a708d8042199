"""What the trainers for preferences and scores have in common: a few keys, and the limits of what is modelled."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from preflight.base.gaps import Gap, not_modelled
from preflight.job.formats.arguments import is_on
from preflight.job.formats.datasets import names_in
from preflight.job.record import Job
from preflight.job.values import number_in
from preflight.machine.record import Machine
from preflight.model.record import Model

# By package and task, the oldest release whose passes are the ones that are traced.
_OLDEST = {
    ("llamafactory", "kto"): (0, 9, 1),
    ("ms-swift", "dpo"): (3, 6),
    ("ms-swift", "kto"): (3, 9),
    ("trl", "kto"): (0, 19),
}


class Options(NamedTuple):
    learns_chosen: bool  # the loss includes the cross-entropy of the chosen answers
    weighs_pairs: bool
    scores_reference_first: bool  # for all the data, before training


def options_of(job: Job) -> Options:
    """Return the options that change the passes of TRL's trainers, under TRL's names or axolotl's."""
    keys = job.train_args
    if job.task.has_reference:
        losses = [*names_in(keys.get("loss_type")), *names_in(keys.get("dpo_loss_type"))]
        learns_chosen = "sft" in losses or keys.get("rpo_alpha") is not None
    else:
        learns_chosen = job.objective != "cpo" or keys.get("cpo_alpha") is None or number_in(keys["cpo_alpha"]) != 0
    return Options(
        learns_chosen=learns_chosen,
        weighs_pairs=is_on(keys, "use_weighting") or is_on(keys, "dpo_use_weighting"),
        scores_reference_first=is_on(keys, "precompute_ref_log_probs"),
    )


def gaps(job: Job, machine: Machine, model: Model | None) -> Iterator[Gap]:
    """Yield what the traced passes leave out of this job."""
    title = job.task.title
    for package in dict.fromkeys((job.trainer_spec.package, *(["trl"] if ".trl_" in job.passes else []))):
        oldest, installed = _OLDEST.get((package, job.objective)), machine.release_of(package)
        if oldest and installed and installed < oldest:
            yield not_modelled(f"{title} before {package} {'.'.join(map(str, oldest))}", saves_from="training")
    if model and model.shape and model.shape.encoder_layers and not job.task.is_modelled:
        yield not_modelled(f"{title} of an encoder with a decoder", saves_from="training")
    if job.loss == "liger" and job.objective == "kto" and (machine.release_of("trl") or (2,)) < (1, 15):
        yield not_modelled("Liger's KTO loss", saves_from="training")
