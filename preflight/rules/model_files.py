"""Whether a model's files, and its adapter's, are complete and agree with each other."""

from __future__ import annotations

from typing import Iterator, Sequence

from preflight.base.findings import Finding, Severity, Skip
from preflight.machine.code import names
from preflight.machine.record import Machine
from preflight.model.record import Fault, Model
from preflight.model.sources import catalogue
from preflight.model.sources.names import key_of
from preflight.rules.facts import Facts
from preflight.rules.problem import Problem
from preflight.rules.registry import rule
from preflight.rules.tokenizer import resizes_embedding

_POINTER_SOURCES = ("https://github.com/codefuse-ai/MFTCoder/issues/20",)
_DAMAGE_SOURCES = ("https://github.com/ggml-org/llama.cpp/issues/6733",)
_LOADING_SOURCES = ("transformers 5.17.0, modeling_utils.py",)
_ADAPTER_SOURCES = ("peft 0.21.0, utils/save_and_load.py",)
_TRUST_SOURCES = ("https://github.com/NVIDIA-NeMo/Automodel/issues/952",)
_SHOWN_FILES = 3
_DOWNLOAD_AGAIN = "Download or copy {files} again{how}."
_USE_BASE = "Load it on the model that it was trained on."


def is_offline(machine: Machine) -> bool:
    values = (machine.env.get(variable, "") for variable in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"))
    return any(value.lower() in ("1", "on", "yes", "true") for value in values)


def _has_weights(facts: Facts) -> bool:
    return bool(facts.model and facts.model.weights and facts.model.found_in != "hub")


MODEL_FILE_DAMAGED = Problem(
    "model-file-damaged",
    cause="A file of the weights, the tokenizer or the adapter is cut off or damaged.",
    fix=_DOWNLOAD_AGAIN.format(files="the file", how=""),
    sources=_DAMAGE_SOURCES,
)
LFS_POINTER = Problem(
    "lfs-pointer",
    cause=(
        "A model file holds no weights. Most often it is a Git LFS pointer of about 130 bytes, from a clone without "
        "LFS."
    ),
    fix="Run `git lfs install` and `git lfs pull` in the cloned folder.",
    log_advice="If the folder is not a clone, download the file again.",
    sources=_POINTER_SOURCES,
)
MODEL_FILE_MISSING = Problem(
    "model-file-missing",
    cause=(
        "The folder lacks a file: it is the wrong folder, a partial download, or an adapter given in place of a model."
    ),
    fix="Download or copy what it lacks.",
    log_advice=(
        "Name the folder that holds config.json and the weights. Load an adapter with PeftModel, on top of its base "
        "model."
    ),
    sources=_LOADING_SOURCES,
)
DOWNLOAD_UNFINISHED = Problem(
    "download-unfinished",
    cause="The download cache holds only some of the model's files.",
    fix="Finish the download without HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE.",
    sources=_LOADING_SOURCES,
)


@rule(
    MODEL_FILE_DAMAGED,
    LFS_POINTER,
    MODEL_FILE_MISSING,
    DOWNLOAD_UNFINISHED,
    title="The model's files are complete",
    applies=lambda facts: _has_weights(facts) or bool(facts.model and _faults(facts.model)),
)
def whole_files(facts: Facts) -> Iterator[Finding]:
    """These are errors for the files that transformers would load: safetensors where there are both formats.

    A safetensors file must be as long as its header says, and a `.bin` file must end with its zip directory. A
    tokenizer file that the default class doesn't open is a warning. What a download cache lacks is fetched on the next
    load, so `download-unfinished` is an error only in offline mode.
    """
    model = facts.model
    assert model is not None
    faults = _faults(model)
    pointers, damaged, missing, unfinished = (
        [fault for fault in faults if fault.kind == kind] for kind in ("pointer", "damaged", "missing", "unfinished")
    )
    if pointers:
        message = f"Git LFS left a small pointer in place of {_listed(pointers)}; {_outcome(pointers)}."
        yield LFS_POINTER.finding(_severity(pointers), message)
    if damaged:
        others = f" Also damaged: {_listed(damaged[1:])}." if damaged[1:] else ""
        message = f"{damaged[0].file} {damaged[0].detail}; {_outcome(damaged)}.{others}"
        files = "these files" if others else "the file"
        forced = ", with force_download=True: the cache treats it as complete" if _is_cached(model) else ""
        fix = _DOWNLOAD_AGAIN.format(files=files, how=forced)
        yield MODEL_FILE_DAMAGED.finding(_severity(damaged), message, fix)
    if missing:
        message = f"The folder of {model.name} lacks {_listed(missing)}; {_outcome(missing)}."
        yield MODEL_FILE_MISSING.finding("error", message)
    if unfinished:
        message = f"The download of {model.name} is unfinished: the cache lacks {_listed(unfinished)}"
        if _is_cached(model) and is_offline(facts.machine):
            yield DOWNLOAD_UNFINISHED.finding("error", f"{message}, and offline mode is on.")
        else:
            message += ", which the next download will fetch."
            yield DOWNLOAD_UNFINISHED.finding("info", message, fix="")


WEIGHTS_CONFIG_MISMATCH = Problem(
    "weights-config-mismatch",
    cause="The stored tensors have other sizes or fewer layers than config.json says.",
    fix="Use the config.json that was saved with these weights.",
    sources=_LOADING_SOURCES,
)
WEIGHTS_INDEX_MISMATCH = Problem(
    "weights-index-mismatch",
    cause="The index of the shards lists tensors that no file has.",
    fix="Take the index and all the shards from one revision or one save.",
    sources=_LOADING_SOURCES,
)


@rule(
    WEIGHTS_CONFIG_MISMATCH,
    WEIGHTS_INDEX_MISMATCH,
    title="The weights agree with their config and index",
    applies=_has_weights,
)
def weights_agree(facts: Facts) -> Iterator[Finding | Skip]:
    """Both are errors: other sizes stop the load, and transformers may fill absent tensors with random values.

    It is a warning with `ignore_mismatched_sizes`, or where custom code replaces a built-in class.
    """
    model = facts.model
    assert model is not None
    assert model.weights is not None
    for fault in model.weights.faults:
        if fault.kind == "index":
            message = f"{fault.file} lists {fault.detail}, which no file holds; such weights are left untrained."
            yield WEIGHTS_INDEX_MISMATCH.finding(_severity([fault]), message)
        elif fault.kind in ("shape", "layers"):
            is_allowed = facts.job.arguments.ignore_mismatched_sizes
            message = f"The config.json of {model.name} doesn't describe its weights: {fault.detail}."
            severity = "warning" if is_allowed else _severity([fault])
            yield WEIGHTS_CONFIG_MISMATCH.finding(severity, message)
    if any(fault.kind in ("pointer", "damaged", "missing", "unfinished") for fault in model.weights.faults):
        yield WEIGHTS_CONFIG_MISMATCH.skip("the weights are not all there")
    elif model.weight_format == "bin":
        yield WEIGHTS_CONFIG_MISMATCH.skip("the sizes in a .bin file can't be read without unpickling it")
    elif model.shape is None or model.shape_is_inferred:
        yield WEIGHTS_CONFIG_MISMATCH.skip("the model's layers are unknown")


ADAPTER_MISMATCH = Problem(
    "adapter-mismatch",
    cause="The adapter's tensors don't fit the model's layers or its vocabulary.",
    fix=_USE_BASE,
    sources=_ADAPTER_SOURCES,
)
ADAPTER_OTHER_BASE = Problem(
    "adapter-other-base",
    cause="The adapter's sizes fit, but it names another model of the catalogue, such as this one's chat version.",
    fix=_USE_BASE,
    sources=_ADAPTER_SOURCES,
)


@rule(
    ADAPTER_MISMATCH,
    ADAPTER_OTHER_BASE,
    title="The adapter fits the model",
    applies=lambda facts: bool(facts.model and facts.model.adapter),
)
def adapter_fits(facts: Facts) -> Iterator[Finding | Skip]:
    """`adapter-mismatch` is an error: other sizes stop the load, and layers that the model lacks are silently dropped.

    `adapter-other-base` is a warning, since the adapter loads and may work badly.
    """
    model = facts.model
    assert model is not None
    adapter = model.adapter
    assert adapter is not None
    faults = {fault.kind: fault for fault in adapter.faults}
    mismatch = faults.get("shape") or faults.get("layers")
    use_base = f"Load it on {adapter.base}." if adapter.base else _USE_BASE
    if mismatch:
        message = f"The adapter {adapter.name} was made for another model than {model.name}: {mismatch.detail}."
        yield ADAPTER_MISMATCH.finding("error", message, use_base)
    elif "rows" in faults and not resizes_embedding(facts.job):
        message = f"The adapter {adapter.name} was saved with another vocabulary: {faults['rows'].detail}."
        fix = "Call model.resize_token_embeddings() with the adapter's number of rows before loading it."
        yield ADAPTER_MISMATCH.finding("error", message, fix)
    elif adapter.base and _are_different_models(adapter.base, model.name):
        message = f"The adapter {adapter.name} was trained on {adapter.base}, not on {model.name}."
        yield ADAPTER_OTHER_BASE.finding("warning", message, use_base)
    elif not adapter.compared:
        yield ADAPTER_MISMATCH.skip("the sizes of the adapter's or the model's layers are unknown")


REMOTE_CODE_NOT_TRUSTED = Problem(
    "remote-code-not-trusted",
    cause="The model comes with its own code, which transformers runs only when told to.",
    fix="If you trust that code, set trust_remote_code to true.",
    log_advice="Both the model and the tokenizer need it.",
    sources=_TRUST_SOURCES,
)


@rule(
    REMOTE_CODE_NOT_TRUSTED,
    title="The model's own code may run",
    applies=lambda facts: bool(facts.model and facts.model.custom_code) and facts.job.trust_remote_code is not None,
)
def code_is_trusted(facts: Facts) -> Iterator[Finding | Skip]:
    """This is an error where transformers has no class for the model and the trainer turns the flag off.

    With the flag left out of a script, transformers asks at the terminal, so that is a warning.
    """
    assert facts.model is not None
    if facts.job.trust_remote_code:
        return
    built_in = names(facts.machine, "transformers", "model_types")
    if built_in is None:
        yield REMOTE_CODE_NOT_TRUSTED.skip("the model types of this transformers are unknown")
    elif facts.model.model_type not in built_in:
        may_ask = facts.job.trainer_spec.asks_to_trust_code
        outcome = "would stop to ask, and fail where nobody answers" if may_ask else "would fail"
        message = f"{facts.model.name} runs only on its own code. Without trust_remote_code, loading {outcome}."
        yield REMOTE_CODE_NOT_TRUSTED.finding(
            "warning" if may_ask else "error", message, fails_if="nobody answers at the terminal"
        )


def _are_different_models(one: str, other: str) -> bool:
    """Return whether the catalogue knows these as two models.

    A copy by another owner, or a quantized one, is the same model.
    """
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
