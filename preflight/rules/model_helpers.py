"""Whether the packages that a model's tokenizer and custom code import are installed."""

from __future__ import annotations

from typing import Iterator

from preflight.base.findings import Finding, Skip
from preflight.machine.packages import presence
from preflight.matrix.ranges import in_range
from preflight.rules.facts import Facts
from preflight.rules.problem import Problem
from preflight.rules.registry import rule

_SOURCES = ("https://github.com/huggingface/transformers/blob/v4.57.6/src/transformers/dynamic_module_utils.py",)
_CONVERSION_SOURCES = ("https://github.com/logikon-ai/cot-eval/issues/66",)


HELPER_MISSING = Problem(
    "helper-missing",
    cause="The model's tokenizer or its own code imports a package that is not installed.",
    fix="Install the package that the error names.",
    log_advice="For a tokenizer that is mostly sentencepiece, protobuf or tiktoken.",
    sources=_SOURCES,
)
SENTENCEPIECE_MISSING = Problem(
    "sentencepiece-missing",
    cause="The model's tokenizer needs sentencepiece, which is not installed.",
    fix="pip install sentencepiece",
    sources=_SOURCES,
)
TIKTOKEN_MISSING = Problem(
    "tiktoken-missing",
    cause="The model's tokenizer needs tiktoken, which is not installed.",
    fix="pip install tiktoken",
    sources=_SOURCES,
)


@rule(
    HELPER_MISSING,
    SENTENCEPIECE_MISSING,
    TIKTOKEN_MISSING,
    title="The packages that the model's own files need are installed",
    applies=lambda facts: bool(_needed(facts)),
)
def missing_helpers(facts: Facts) -> Iterator[Finding | Skip]:
    """One finding names every missing package, under the id of sentencepiece or tiktoken if one of them is missing.

    transformers refuses a file of custom code over any import outside a `try`, even in a function that is never called.
    Before transformers 5, a tokenizer with only a SentencePiece model needs sentencepiece, and a Llama tokenizer that
    sets `add_prefix_space` is rebuilt from that model, which takes protobuf too. It is a warning where transformers may
    have a class of its own for the model, since the code then runs only with `trust_remote_code`.
    """
    machine, model, needed = facts.machine, facts.model, _needed(facts)
    assert model is not None
    missing = [package for package in needed if presence(machine, package) is False]
    unknown = [package for package in needed if presence(machine, package) is None]
    if unknown:
        yield HELPER_MISSING.skip(f"the list of packages doesn't say whether there is {' or '.join(unknown)}")
    if not missing:
        return
    by_package = {"sentencepiece": SENTENCEPIECE_MISSING, "tiktoken": TIKTOKEN_MISSING}
    problem = next((by_package[package] for package in missing if package in by_package), HELPER_MISSING)
    names = f"{' and '.join(missing)}, which {'is' if len(missing) == 1 else 'are'} not installed"
    wants = tuple(missing)
    if not model.helper_packages.issuperset(missing):
        message = f"The tokenizer of {model.name} is built from a SentencePiece model, and needs {names}."
        yield problem.finding("error", message, sources=_CONVERSION_SOURCES, wants=wants)
    elif model.code_may_not_run and problem is HELPER_MISSING:
        message = f"With trust_remote_code, the custom code of {model.name} imports {names}."
        yield problem.finding("warning", message, wants=wants)
    else:
        message = f"The custom code of {model.name} imports {names}."
        yield problem.finding("error", message, wants=wants)


def _needed(facts: Facts) -> list[str]:
    """Return the packages that the model's files need.

    There are none for an empty stack, or for a plan, which lists only the versions that matter.
    """
    machine, model = facts.machine, facts.model
    if model is None or machine.gpu_assumed or presence(machine, "torch") is False:
        return []
    needed = set(model.helper_packages)
    if not facts.setup.gpus:
        needed.discard("cpm-kernels")  # ChatGLM's CUDA kernels
    transformers = machine.release_of("transformers")
    if model.tokenizer_format == "sentencepiece" and not model.custom_code and in_range(transformers, "<5"):
        needed.add("sentencepiece")
    if "tokenizer-converted" in model.traits and in_range(transformers, ">=4.38,<5"):
        needed.update(("sentencepiece", "protobuf"))
    return sorted(needed)
