"""Whose fault a trial's failure is: the job's, or that of the cutting, the sample, the noise, the guard or the CPU."""

from __future__ import annotations

import re

from preflight.rehearsal.child.blame import holds_at_any_size, is_out_of_gpu_memory, is_out_of_room, reason_to_skip
from preflight.rehearsal.child.rider.writes import REFUSED
from preflight.rehearsal.transcript import Event
from preflight.rehearsal.trial.outcome import Outcome

_ABOUT_WRITES = (
    r"Permission denied|Read-only file system|readonly database|os error (?:13|30)|Invalid cross-device link"
)
_ABOUT_LAYERS = r"(?i)layer|\bblocks?\b|\.h[.\[]|state.dict|size mismatch|hidden_states\[|parameter group"
_ABOUT_COUNTS = (
    r"(?i)\bempty\b|no (?:valid )?(?:samples|data|rows|example)|n(?:um)?_samples|test_size|out of (?:range|bounds)"
    r"|by zero|larger (?:sample )?than (?:the )?population|too (?:small|few)|not enough|StopIteration|only one class"
)
_ABOUT_WEIGHT_FILES = r"(?i)safetensor|header|EOF|ran out of input|zip archive|no file named|\.(?:bin|pth?|gguf)\b"
_ABOUT_THE_NETWORK = r"(?i)Connect(?:ion)?Error|Timeout|Max retries|Name or service|resolve host|already in use"
_ABOUT_VALUES = r"(?i)\bnan\b|\binf\b|probability tensor"
_NEEDS_A_GPU = r"(?i)cuda|nvidia|nccl|\bgpus?\b|accelerator|triton"


def doubt_about(failure: Event, outcome: Outcome, *, has_gpu: bool) -> str:
    """Return why the real job may not fail so, or "" where nothing that the trial changed explains the failure."""
    frames = filter(None, (failure["frame"], failure.get("own_frame")))
    text = " ".join([failure["type"], failure["message"], *(frame.get("code", "") for frame in frames)])
    whole = text if failure["type"] else f"{text} {failure['traceback'][-2000:]}"
    is_raised = failure["kind"] == "exception" or failure["kind"] == "crash"
    if REFUSED in whole or re.search(_ABOUT_WRITES, whole):
        return "the job writes outside the scratch folder, which a trial doesn't allow"
    if is_out_of_room(failure):
        return "there was too little RAM or disk for the trial"
    if is_out_of_gpu_memory(failure):
        return ""
    if re.search(_ABOUT_THE_NETWORK, text) or "rehearsal doesn't download" in reason_to_skip(failure, "cuda"):
        return "it needs something from the network that it couldn't get"
    if not has_gpu and is_raised and _needs_a_gpu(failure, whole):
        return "it needs a GPU"
    if (outcome.all("withheld") or outcome.all("noise")) and is_raised and re.search(_ABOUT_WEIGHT_FILES, text):
        return "it may need weights, which a trial doesn't download"
    if outcome.all("noise") and (failure["kind"] == "loss-not-finite" or re.search(_ABOUT_VALUES, text)):
        return "the noise that stood in for the weights may have caused this"
    if outcome.is_cut and _may_be_about_layers(failure, text):
        return "cutting the model short may have caused this"
    if outcome.all("sampled") and is_raised and re.search(_ABOUT_COUNTS, text) and "in self" not in text:
        return "cutting the data to a sample may have caused this"
    return "preflight's own code doesn't suit this job" if failure.get("is_ours") else ""


def holds_without_a_second_run(failure: Event, outcome: Outcome, *, has_gpu: bool) -> bool:
    is_as_it_is = not outcome.all("model") or not outcome.is_cut
    is_about_data = failure["kind"] == "labels-masked"
    return is_as_it_is or is_about_data or holds_at_any_size(failure, "cuda" if has_gpu else "cpu")


def _needs_a_gpu(failure: Event, text: str) -> bool:
    """Return whether it is about a device. A package that is not installed would be missing on a GPU too."""
    is_absent = failure["type"] in ("ModuleNotFoundError", "PackageNotFoundError") or "not installed" in text
    is_absent = is_absent or bool(re.search(r"pip install|n't seem to be installed", text))
    return not is_absent and bool(re.search(_NEEDS_A_GPU, text) or re.search(r"(?i)\bcpu\b|not implemented for", text))


def _may_be_about_layers(failure: Event, text: str) -> bool:
    if failure["kind"] not in ("exception", "crash"):
        return False
    # A script that trains only the last layers finds none.
    if failure.get("is_frozen") or "empty parameter list" in text or "/vllm/" in failure["traceback"]:
        return True
    is_an_index = failure["type"] == "IndexError" and "in self" not in text and failure["stage"] != "data"
    return is_an_index or bool(re.search(_ABOUT_LAYERS, re.sub(r"(?i)layer_?norm", "", text)))
