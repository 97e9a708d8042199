"""Whether a row's image tokens fit in the cut-off."""

from __future__ import annotations

from typing import Iterator

from preflight.base.findings import Finding
from preflight.job.wording import describe_changes
from preflight.rules.facts import Facts
from preflight.rules.problem import Problem
from preflight.rules.registry import rule

SOURCES = ("https://huggingface.co/docs/trl/sft_trainer#training-vision-language-models",)
_LENGTH_STEP = 256

IMAGE_TOKENS_CUT = Problem(
    "image-tokens-cut",
    cause="A row with pictures is longer than the cut-off, so it loses image tokens or is dropped.",
    fix="Raise the cut-off, or scale the pictures down.",
    sources=SOURCES,
)


@rule(
    IMAGE_TOKENS_CUT,
    title="The image tokens fit in the cut-off",
    applies=lambda facts: facts.job.pictures is not None and facts.job.trains,
    stops="training",
)
def image_tokens(facts: Facts) -> Iterator[Finding]:
    """This is an error where the image tokens alone exceed the cut-off, in a row that the job is certain to reach.

    It is a warning where that rests on the text's length, on pictures that were not seen, or on a script that may
    change them. A trainer that drops long rows stops only if it drops all of them.
    """
    job = facts.job
    cut = job.pictures and job.pictures.cut
    if not (job.pictures and cut):
        return
    row = f"The row at {cut.place}" if cut.place else "A row with one picture"
    has = f"has {cut.image_tokens:,}" if cut.is_seen else f"may have {cut.image_tokens:,}"
    in_all = f" (about {cut.row_tokens:,} with its text)" if cut.place else ""
    facts_of_row = f"{row} {has} image tokens{in_all}, and the cut-off is {cut.cut_off:,}."
    longer = describe_changes(job, {"seq_len": -(-cut.row_tokens // _LENGTH_STEP) * _LENGTH_STEP})
    fix = f"Set {longer}, or {job.vision.smaller_pictures}." if job.pictures.sizes_matter else f"Set {longer}"
    title = job.trainer_spec.title
    if job.vision.overflow != "dropped":
        message = f"{facts_of_row} {title} stops at a row that loses image tokens."
        guess = "it reaches that row as it is" if cut.is_seen else "a picture is that large"
        yield IMAGE_TOKENS_CUT.finding("error" if cut.is_certain else "warning", message, fix, fails_if=guess)
    elif cut.is_everywhere:
        yield IMAGE_TOKENS_CUT.finding("error", f"{facts_of_row} {title} would drop every row, and stop.", fix)
    else:
        guess = "no row is short enough" if cut.may_be_everywhere else ""
        message = f"{facts_of_row} {title} drops such rows."
        yield IMAGE_TOKENS_CUT.finding("warning", message, fix, fails_if=guess)
