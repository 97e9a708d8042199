"""Whether the packages that a model's tokenizer and custom code import are installed."""

from __future__ import annotations

from typing import Iterator

from preflight.base.findings import Finding, Skip
from preflight.machine.packages import presence
from preflight.matrix.ranges import in_range
from preflight.rules.facts import Facts
from preflight.rules.registry import rule

_IDS = {"sentencepiece": "sentencepiece-missing", "tiktoken": "tiktoken-missing"}
_OTHER_ID = "helper-missing"
_SOURCE = "https://github.com/huggingface/transformers/blob/v4.57.6/src/transformers/dynamic_module_utils.py"
_CONVERSION_SOURCE = "https://github.com/logikon-ai/cot-eval/issues/66"


@rule(
    _OTHER_ID,
    *_IDS.values(),
    title="The packages that the model's own files need are installed",
    applies=lambda facts: bool(_needed(facts)),
)
def missing_helpers(facts: Facts) -> Iterator[Finding | Skip]:
    """The model's tokenizer or custom code needs a package that is not installed.

    transformers refuses a file of custom code over any import outside a `try`, even in a function that is never called.
    Before transformers 5, a tokenizer with only a SentencePiece model needs sentencepiece, and a Llama tokenizer that
    sets `add_prefix_space` is rebuilt from that model, which takes protobuf too. The one finding names every missing
    package; its id is that of sentencepiece or tiktoken where one of them is missing. It is a warning where
    transformers may have a class of its own for the model, since the code then runs only with `trust_remote_code`.
    """
    machine, model, needed = facts.machine, facts.model, _needed(facts)
    assert model is not None
    missing = [package for package in needed if presence(machine, package) is False]
    unknown = [package for package in needed if presence(machine, package) is None]
    if unknown:
        yield Skip(_OTHER_ID, f"the list of packages doesn't say whether there is {' or '.join(unknown)}")
    if not missing:
        return
    finding_id = next((_IDS[package] for package in missing if package in _IDS), _OTHER_ID)
    names = f"{' and '.join(missing)}, which {'is' if len(missing) == 1 else 'are'} not installed"
    wants = tuple(missing)
    if not model.helper_packages.issuperset(missing):
        message = f"The tokenizer of {model.name} is built from a SentencePiece model, and needs {names}."
        yield Finding(finding_id, "error", message, sources=(_CONVERSION_SOURCE,), wants=wants)
    elif model.code_may_not_run and finding_id == _OTHER_ID:
        message = f"With trust_remote_code, the custom code of {model.name} imports {names}."
        yield Finding(finding_id, "warning", message, sources=(_SOURCE,), wants=wants)
    else:
        message = f"The custom code of {model.name} imports {names}."
        yield Finding(finding_id, "error", message, sources=(_SOURCE,), wants=wants)


def _needed(facts: Facts) -> list[str]:
    """Nothing counts as missing from a plan, which lists only the versions that matter, or from an empty stack."""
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
