"""Config files, told apart by their keys."""

from __future__ import annotations

import os
from typing import Any, Iterable, Mapping

from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.job.deepspeed import is_deepspeed, read_deepspeed
from preflight.job.formats import accelerate, adapter, axolotl, llamafactory, training_arguments, trl
from preflight.job.formats.datasets import find_named, read_data
from preflight.job.formats.documents import read_document
from preflight.job.formats.reading import Reading
from preflight.job.layer import Decision, Request
from preflight.job.record import Origin

# Files that are easily passed by mistake, by a key that only they have.
_OTHER_FILES = {
    "architectures": "a model's config; pass its folder with --model",
    "packages": "a machine file; pass it with --machine",
    "verdict": "a report; pass it with --machine",
}
_TRAINERS = {
    "axolotl": (axolotl.is_axolotl, axolotl.read_axolotl),
    "llamafactory": (llamafactory.is_llamafactory, llamafactory.read_llamafactory),
    "trl": (trl.is_trl, trl.read_trl),
}
_STRATEGY_KEYS = ("eval_strategy", "evaluation_strategy", "save_strategy", "logging_strategy")


def read_configs(paths: Iterable[str], trainer: str | None = None) -> Request:
    """A later file overrides an earlier one, and any other file overrides accelerate's."""
    launch, job, named = Request({}), Request({}), Request({})
    for path in paths:
        config = _read_settings(path)
        own, its_deepspeed = _read(config, path, trainer)
        if accelerate.is_accelerate(config):
            launch = _merged(launch, _merged(its_deepspeed, own))
        else:
            job, named = _merged(job, own), its_deepspeed if its_deepspeed.layer else named
    return under_launcher(job if job.deepspeed else _merged(named, job), launch)


def read_config(path: str, trainer: str | None = None) -> Request:
    """One file, with the DeepSpeed config that it names. `trainer` is the program that will read it, if known."""
    return read_configs([path], trainer)


def read_arguments(arguments: Mapping[str, Any], source: Origin, trainer: str | None = None) -> Request:
    """A script's arguments, by the keys that a config would give them.

    Each origin is `source` with the key appended to its own, so `Origin("command", COMMAND, "--")` gives `--lora_r`.
    """
    reading = Reading(arguments, source)
    return _merged(_named_deepspeed(reading, "deepspeed", ""), _read_job(reading, "", trainer))


def under_launcher(job: Request, launch: Request) -> Request:
    """The launcher's mixed precision counts only where it is on and the trainer's own is off."""
    own, launched = job.layer.get("mixed_precision"), launch.layer.get("mixed_precision")
    if launched and launched.value != "no":
        if own and own.value == "no":
            job = job._replace(layer={**job.layer, "mixed_precision": launched})
    elif "trainer" in job.layer:
        launch = launch._replace(layer={name: said for name, said in launch.layer.items() if said is not launched})
    # FSDP's own checkpointing is used with the Trainer's switched off.
    if by_fsdp := launch.layer.get("gradient_checkpointing"):
        job = job._replace(layer={**job.layer, "gradient_checkpointing": by_fsdp})
    return _merged(launch, job)


def _merged(earlier: Request, later: Request) -> Request:
    merged = earlier.overridden_by(later)
    if "unmodelled" in earlier.layer and "unmodelled" in later.layer:
        features = dict.fromkeys((*earlier.layer["unmodelled"].value, *later.layer["unmodelled"].value))
        merged.layer["unmodelled"] = later.layer["unmodelled"]._replace(value=tuple(features))
    return merged


def _read_settings(path: str) -> dict[str, Any]:
    config = read_document(path)
    for key, description in _OTHER_FILES.items():
        if key in config:
            raise InputError(f"--config takes a job's settings, and {path} is {description}")
    # YAML reads a bare `no` as false.
    return {key: "no" if value is False and key in _STRATEGY_KEYS else value for key, value in config.items()}


def _read(config: Mapping[str, Any], path: str, trainer: str | None) -> tuple[Request, Request]:
    """What the file says, and what the DeepSpeed config that it names says."""
    file_name, folder = os.path.basename(path), os.path.dirname(path) or os.curdir
    reading = Reading(config, Origin("file", file_name))
    if accelerate.is_accelerate(config):
        is_used = reading.word("distributed_type") == "deepspeed"
        named = _named_deepspeed(reading, accelerate.DEEPSPEED_FILE, folder) if is_used else Request({})
        return accelerate.read_accelerate(reading), named
    if adapter.is_adapter(config):
        return adapter.read_adapter(reading), Request({})
    recognized = next((name for name, (is_its, _) in _TRAINERS.items() if is_its(config)), None)
    if not recognized and is_deepspeed(config):
        return read_deepspeed(config, file_name), Request({})
    if not recognized and not training_arguments.is_training_arguments(config):
        raise InputError(f"{path} has no key of a trainer's, DeepSpeed's, accelerate's or an adapter's config")
    trainer = trainer or recognized
    if trainer in _TRAINERS:
        reading.decide("trainer", trainer, "the keys")
    return _read_job(reading, folder, trainer), _named_deepspeed(reading, "deepspeed", folder)


def _read_job(reading: Reading, folder: str, trainer: str | None) -> Request:
    read_data(reading, folder, trainer)
    read = _TRAINERS[trainer][1] if trainer in _TRAINERS else training_arguments.read_training_arguments
    return read(reading)


def _named_deepspeed(reading: Reading, key: str, folder: str) -> Request:
    """The key holds a config itself, or its path from wherever the job will start."""
    named = reading.get(key)
    if not reading.is_set(key):
        return Request({})
    if isinstance(named, dict):
        return read_deepspeed(named, reading.source.where)
    path = find_named(str(named), folder)
    if path is not None and os.path.isfile(path):
        return read_deepspeed(read_document(path), os.path.basename(path))
    reason = (
        f"{reading.place(key)} names {str(named)[:200]}, which is not here, so ZeRO-3 is assumed; pass it with --config"
    )
    layer = {
        "strategy": Decision("zero3", Origin("assumed")),
        "unmodelled": Decision(("its DeepSpeed config, which may offload",), reading.origin(key)),
    }
    return Request(layer, skipped=(Skip("deepspeed-config", reason),))
