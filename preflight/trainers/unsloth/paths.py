"""Which of its ways Unsloth takes with a job."""

from __future__ import annotations

from preflight.job.record import Job
from preflight.machine.record import Machine
from preflight.trainers.start import Start
from preflight.trainers.unsloth.facts import does

LANGUAGE_CLASS, EMBEDDING_CLASS = "FastLanguageModel", "FastSentenceTransformer"
# Among the invocation's keys: the classes whose from_pretrained and get_peft_model are called.
LOADED_BY, ADAPTED_BY = "from_pretrained()", "get_peft_model()"
COLLATOR = "UnslothVisionDataCollator()"
COMPILING_CLASSES = ("FastModel", "FastVisionModel", "FastTextModel")

_OWN_TYPES = ("llama", "mistral", "gemma", "gemma2", "qwen2", "qwen3")


def has_own_layers(start: Start) -> bool:
    """Return whether the model gets layers that Unsloth wrote. Any other goes to `FastModel`, which compiles them."""
    job, loader = start.job, start.invocation.values.get(LOADED_BY, LANGUAGE_CLASS)
    is_own_type = start.model is not None and start.model.model_type in _OWN_TYPES
    return is_own_type and loader not in COMPILING_CLASSES and job.method != "full" and job.quant != "8bit"


def takes_own_loss(job: Job) -> bool:
    """Return whether the model itself computes the loss, from labels."""
    return job.trains and job.task.loss == "cross-entropy"


def is_modelled_release(machine: Machine) -> bool:
    return does(machine, "chunks-the-loss")
