"""Whether a model's files, and its adapter's, are whole and agree with each other."""

from __future__ import annotations

from typing import Iterator, Sequence

from preflight.base.findings import Finding, Severity, Skip
from preflight.machine.code import names
from preflight.machine.record import Machine
from preflight.model.record import Fault, Model
from preflight.model.sources import catalogue
from preflight.model.sources.names import key_of
from preflight.rules.facts import Facts
from preflight.rules.registry import rule
from preflight.rules.tokenizer import resizes_embedding

_POINTER_SOURCES = ("https://github.com/codefuse-ai/MFTCoder/issues/20",)
_DAMAGE_SOURCES = ("https://github.com/ggml-org/llama.cpp/issues/6733",)
_LOADING_SOURCES = ("transformers 5.17.0, modeling_utils.py",)
_ADAPTER_SOURCES = ("peft 0.21.0, utils/save_and_load.py",)
_TRUST_SOURCES = ("https://github.com/NVIDIA-NeMo/Automodel/issues/952",)
_SHOWN_FILES = 3


def is_offline(machine: Machine) -> bool:
    values = (machine.env.get(variable, "") for variable in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"))
    return any(value.lower() in ("1", "on", "yes", "true") for value in values)


def _has_weights(facts: Facts) -> bool:
    return bool(facts.model and facts.model.weights and facts.model.found_in != "hub")


@rule(
    "model-file-damaged",
    "lfs-pointer",
    "model-file-missing",
    "download-unfinished",
    title="The model's files are whole",
    applies=lambda facts: _has_weights(facts) or bool(facts.model and _faults(facts.model)),
)
def whole_files(facts: Facts) -> Iterator[Finding]:
    """A file of weights, of the tokenizer or of the adapter is a Git LFS pointer, is cut off, or is missing.

    Only the weights that transformers would load are judged: safetensors where there are both formats. A safetensors
    file must be as long as its header says, and a `.bin` file must end with its zip directory. A tokenizer file that
    the default class doesn't open is a warning. What a download cache lacks is fetched on the next load, so that is
    an error only in offline mode.
    """
    model = facts.model
    assert model is not None
    faults = _faults(model)
    pointers, damaged, missing, unfinished = (
        [fault for fault in faults if fault.kind == kind] for kind in ("pointer", "damaged", "missing", "unfinished")
    )
    if pointers:
        message = f"Git LFS left a small pointer in place of {_listed(pointers)}; {_outcome(pointers)}."
        fix = "Run `git lfs install` and `git lfs pull` in the cloned folder."
        yield Finding("lfs-pointer", _severity(pointers), message, fix, _POINTER_SOURCES)
    if damaged:
        others = f" Also damaged: {_listed(damaged[1:])}." if damaged[1:] else ""
        message = f"{damaged[0].file} {damaged[0].detail}; {_outcome(damaged)}.{others}"
        fix = f"Download or copy {'these files' if others else 'the file'} again"
        fix += ", with force_download=True: the cache takes it for whole." if _is_cached(model) else "."
        yield Finding("model-file-damaged", _severity(damaged), message, fix, _DAMAGE_SOURCES)
    if missing:
        message = f"The folder of {model.name} lacks {_listed(missing)}; {_outcome(missing)}."
        yield Finding("model-file-missing", "error", message, "Download or copy what it lacks.", _LOADING_SOURCES)
    if unfinished:
        message = f"The download of {model.name} is unfinished: the cache lacks {_listed(unfinished)}"
        if _is_cached(model) and is_offline(facts.machine):
            fix = "Finish the download without HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE."
            yield Finding("download-unfinished", "error", f"{message}, and offline mode is on.", fix, _LOADING_SOURCES)
        else:
            message += ", which the next download will fetch."
            yield Finding("download-unfinished", "info", message, sources=_LOADING_SOURCES)


@rule(
    "weights-config-mismatch",
    "weights-index-mismatch",
    title="The weights agree with their config and index",
    applies=_has_weights,
)
def weights_agree(facts: Facts) -> Iterator[Finding | Skip]:
    """The stored tensors have other sizes or fewer layers than the config, or the index lists some that no file has.

    Other sizes stop the load. Absent tensors are worse: transformers may fill them with random values and go on.
    It is a warning with `ignore_mismatched_sizes`, or where custom code stands in for a built-in class.
    """
    model = facts.model
    assert model is not None
    assert model.weights is not None
    for fault in model.weights.faults:
        if fault.kind == "index":
            message = f"{fault.file} lists {fault.detail}, which no file holds; such weights are left untrained."
            fix = "Take the index and all the shards from one revision or one save."
            yield Finding("weights-index-mismatch", _severity([fault]), message, fix, _LOADING_SOURCES)
        elif fault.kind in ("shape", "layers"):
            is_allowed = str(facts.job.train_args.get("ignore_mismatched_sizes")).lower() == "true"
            message = f"The config.json of {model.name} doesn't describe its weights: {fault.detail}."
            fix = "Use the config.json that was saved with these weights."
            severity = "warning" if is_allowed else _severity([fault])
            yield Finding("weights-config-mismatch", severity, message, fix, _LOADING_SOURCES)
    if any(fault.kind in ("pointer", "damaged", "missing", "unfinished") for fault in model.weights.faults):
        yield Skip("weights-config-mismatch", "the weights are not all there")
    elif model.weight_format == "bin":
        yield Skip("weights-config-mismatch", "the sizes in a .bin file can't be read without unpickling it")
    elif model.shape is None or model.shape_is_inferred:
        yield Skip("weights-config-mismatch", "the model's layers are unknown")


@rule(
    "adapter-mismatch",
    "adapter-other-base",
    title="The adapter fits the model",
    applies=lambda facts: bool(facts.model and facts.model.adapter),
)
def adapter_fits(facts: Facts) -> Iterator[Finding | Skip]:
    """The adapter was made for another model.

    Other sizes stop the load, and layers that the model lacks are dropped in silence. An adapter that holds a resized
    embedding needs the model resized first. Where the sizes agree but the adapter names another model of the catalogue,
    as a base model and its chat version do, it loads and may work badly: a warning.
    """
    model = facts.model
    assert model is not None
    adapter = model.adapter
    assert adapter is not None
    faults = {fault.kind: fault for fault in adapter.faults}
    misfit = faults.get("shape") or faults.get("layers")
    use_base = f"Load it on {adapter.base or 'the model that it was trained on'}."
    if misfit:
        message = f"The adapter {adapter.name} was made for another model than {model.name}: {misfit.detail}."
        yield Finding("adapter-mismatch", "error", message, use_base, _ADAPTER_SOURCES)
    elif "rows" in faults and not resizes_embedding(facts.job):
        message = f"The adapter {adapter.name} was saved with another vocabulary: {faults['rows'].detail}."
        fix = "Call model.resize_token_embeddings() with the adapter's number of rows before loading it."
        yield Finding("adapter-mismatch", "error", message, fix, _ADAPTER_SOURCES)
    elif adapter.base and _are_different_models(adapter.base, model.name):
        message = f"The adapter {adapter.name} was trained on {adapter.base}, not on {model.name}."
        yield Finding("adapter-other-base", "warning", message, use_base, _ADAPTER_SOURCES)
    elif not adapter.compared:
        yield Skip("adapter-mismatch", "the sizes of the adapter's or the model's layers are unknown")


@rule(
    "remote-code-not-trusted",
    title="The model's own code may run",
    applies=lambda facts: bool(facts.model and facts.model.custom_code) and facts.job.trust_remote_code is not None,
)
def code_is_trusted(facts: Facts) -> Iterator[Finding | Skip]:
    """transformers has no class for the model, and the job doesn't let the model's own code run.

    With the flag left out of a script, transformers asks at the terminal, so that is a warning.
    """
    assert facts.model is not None
    if facts.job.trust_remote_code:
        return
    built_in = names(facts.machine, "transformers", "model_types")
    if built_in is None:
        yield Skip("remote-code-not-trusted", "the model types of this transformers are unknown")
    elif facts.model.model_type not in built_in:
        may_ask = facts.job.trainer not in ("trl", "llamafactory")
        outcome = "would stop to ask, and fail where nobody answers" if may_ask else "would fail"
        message = f"{facts.model.name} runs only on its own code. Without trust_remote_code, loading {outcome}."
        fix = "If you trust that code, set trust_remote_code to true."
        yield Finding("remote-code-not-trusted", "warning" if may_ask else "error", message, fix, _TRUST_SOURCES)


def _are_different_models(one: str, other: str) -> bool:
    """A copy by another owner, or a quantized one, is the same model."""
    entries = [catalogue.look_up(one), catalogue.look_up(other)]
    return len({key_of(entry.name).repository for entry in entries if entry and not entry.quantization}) == 2


def _faults(model: Model) -> list[Fault]:
    return [fault for part in (model.weights, model.tokenizer, model.adapter) if part for fault in part.faults]


def _is_cached(model: Model) -> bool:
    return model.found_in == "huggingface-cache"


def _severity(faults: Sequence[Fault]) -> Severity:
    return "error" if any(fault.certain for fault in faults) else "warning"


def _outcome(faults: Sequence[Fault]) -> str:
    return "loading would fail" if _severity(faults) == "error" else "a tokenizer class that opens it would fail"


def _listed(faults: Sequence[Fault]) -> str:
    shown = ", ".join(fault.file for fault in faults[:_SHOWN_FILES])
    return f"{shown} and {len(faults) - _SHOWN_FILES} more" if len(faults) > _SHOWN_FILES else shown
