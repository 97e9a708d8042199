"""Reading a Model from its own files. What is known of the model replaces the files that are missing."""

from __future__ import annotations

import os
from typing import Any, Collection, Iterable, Mapping

from preflight.base.errors import InputError
from preflight.base.files import read_json_object
from preflight.base.findings import Skip
from preflight.model.architecture.config import read_shape
from preflight.model.code.known_code import kernel_packages, known_code
from preflight.model.files import checkpoint
from preflight.model.files.weights import read_weights
from preflight.model.record import Model, Place
from preflight.model.sources import catalogue
from preflight.model.tokenizer.requirements import json_traits, settings_traits
from preflight.model.tokenizer.vocabulary import read_tokenizer
from preflight.model.traits import MODELING_TRAITS, TOKENIZER_JSON_TRAITS, TOKENIZER_SETTINGS_TRAITS, TOKENIZER_TRAITS

_CODE_TRAITS = MODELING_TRAITS | TOKENIZER_TRAITS
_TOKENIZER_FILE_TRAITS = TOKENIZER_JSON_TRAITS | TOKENIZER_SETTINGS_TRAITS


def describe_config(name: str, config: Mapping[str, Any]) -> Model:
    """All that a config.json tells by itself."""
    model_type = config.get("model_type")
    if not isinstance(model_type, str) or not model_type:
        raise InputError(f"the config of {name} has no model_type, so it is not a transformers model's config.json")
    code = known_code(config, name)
    shape = read_shape(config)
    return Model(
        name=name,
        model_type=model_type,
        shape=shape,
        dtype=checkpoint.read_dtype(config),
        quantization=checkpoint.read_quantization(config),
        custom_code=bool(checkpoint.section(config, "auto_map") or code.traits),
        traits=checkpoint.config_traits(config).union(checkpoint.attention_traits(model_type, shape), code.traits),
        revision_traits=frozenset(code.revision_traits),
        helper_packages=kernel_packages(config).union(code.helper_packages),
        sources=code.sources,
    )


def read_model(name: str, place: Place, config_path: str, file_names: Collection[str]) -> Model:
    """The model that a config and the files beside it describe.

    `file_names` lists all the model's files, but only the small ones must be beside the config.
    """
    config = read_json_object(config_path)
    folder = os.path.dirname(config_path)
    model = describe_config(name, config)._replace(found_in=place)
    model = model._replace(
        weight_format=checkpoint.weight_format(file_names),
        tokenizer_format=checkpoint.tokenizer_format(file_names, model.traits),
    )
    if model.shape is None:
        from preflight.model.architecture.inferred import infer_shape

        shape = infer_shape(config, folder, file_names)
        model = model._replace(shape=shape, shape_is_inferred=shape is not None)
    model = _with_catalogue_entry(model, config)
    if model.shape and model.shape.vision_layers:
        from preflight.model.files.preprocessor import read_image_limits

        model = model._replace(image_limits=read_image_limits(folder))
    settings_path = _path_of("tokenizer_config.json", folder, file_names)
    settings = read_json_object(settings_path) if settings_path else {}
    if any(file_name.endswith(".py") for file_name in file_names):
        model = _with_custom_code(model, folder, config, settings)
    model = _with_tokenizer_files(model, folder, file_names, settings)
    try:
        model = model._replace(tokenizer=read_tokenizer(model, folder, file_names, settings))
    except InputError as error:
        model = model._replace(skipped=(*model.skipped, Skip("tokenizer-files", str(error))))
    return model if place == "hub" else _with_weights(model, folder, config, file_names)


def list_files(folder: str) -> list[str]:
    try:
        return [entry.name for entry in os.scandir(folder) if entry.is_file()]
    except OSError as error:
        raise InputError(f"can't read {folder}: {error.strerror}") from None


def _with_weights(model: Model, folder: str, config: Mapping[str, Any], file_names: Collection[str]) -> Model:
    model = model._replace(folder=os.path.abspath(folder) if file_names else None)
    try:
        weights = read_weights(model, folder, config, file_names)
    except InputError as error:
        return model._replace(skipped=(*model.skipped, Skip("model-files", str(error))))
    if weights is None and model.found_in == "folder":
        missing = "weights" if model.tokenizer_format else "weights or tokenizer"
        skip = Skip("model-files", f"no {missing} beside the config, so those files were not checked")
        model = model._replace(skipped=(*model.skipped, skip))
    return model._replace(weights=weights)


def _with_catalogue_entry(model: Model, config: Mapping[str, Any]) -> Model:
    own_entry = catalogue.look_up(model.name)
    origin = str(config.get("_name_or_path", "")).replace("\\", "/").rstrip("/").rpartition("/")[2]
    entry = own_entry or catalogue.look_up(origin)
    # A folder's name can mislead; its type and generation can't.
    if entry is None or _identity(entry) != _identity(model):
        return model
    if own_entry and model.found_in != "folder":  # what a cache lacks will be downloaded
        model = model._replace(
            weight_format=model.weight_format or entry.weight_format,
            tokenizer_format=model.tokenizer_format or entry.tokenizer_format,
            traits=model.traits | (entry.traits & _TOKENIZER_FILE_TRAITS),
            revision_traits=model.revision_traits | (entry.revision_traits & _TOKENIZER_FILE_TRAITS),
        )
    if not model.custom_code:
        return model
    return model._replace(
        traits=(model.traits - _CODE_TRAITS) | (entry.traits & _CODE_TRAITS),
        revision_traits=(model.revision_traits - _CODE_TRAITS) | (entry.revision_traits & _CODE_TRAITS),
        imports=entry.imports,
        revision_imports=entry.revision_imports,
        helper_packages=model.helper_packages | (entry.helper_packages - {"cpm-kernels"}),  # the config tells that one
        sources=entry.sources,
    )


def _identity(model: Model) -> tuple[str | None, set[str]]:
    return model.model_type, {trait for trait in model.traits if trait.endswith("-code")}


def _path_of(file_name: str, folder: str, file_names: Collection[str]) -> str | None:
    """The file's path, or None if it isn't here. Some files of a hub repository are listed but not downloaded."""
    path = os.path.join(folder, file_name)
    return path if file_name in file_names and os.path.isfile(path) else None


def _with_traits(model: Model, decided: frozenset[str], present: Iterable[str]) -> Model:
    traits = (model.traits - decided).union(present)
    return model._replace(traits=traits, revision_traits=model.revision_traits - decided)


def _with_custom_code(model: Model, folder: str, config: Mapping[str, Any], settings: Mapping[str, Any]) -> Model:
    from preflight.model.code.custom_code import read_modeling_code, read_tokenizer_code

    modeling, tokenizer = read_modeling_code(folder, config), read_tokenizer_code(folder, settings)
    if modeling.decided:
        model = model._replace(imports=frozenset(), revision_imports=frozenset())
    if modeling.decided and tokenizer.decided:
        model = model._replace(helper_packages=kernel_packages(config))
    for reading in (modeling, tokenizer):
        model = _with_traits(model, reading.decided, reading.present)._replace(
            custom_code=model.custom_code or bool(reading.decided),
            imports=model.imports | reading.imports,
            helper_packages=model.helper_packages | reading.helper_packages,
            skipped=model.skipped + reading.skipped,
        )
    converts = any(name.startswith("transformers.convert_slow_tokenizer:") for name in tokenizer.imports)
    if converts and model.tokenizer_format == "sentencepiece":
        model = model._replace(helper_packages=model.helper_packages | {"protobuf"})
    return model


def _with_tokenizer_files(model: Model, folder: str, file_names: Collection[str], settings: Mapping[str, Any]) -> Model:
    if settings:
        present = settings_traits(settings, has_pieces="tokenizer.model" in file_names)
        model = _with_traits(model, TOKENIZER_SETTINGS_TRAITS, present)
    json_path = _path_of("tokenizer.json", folder, file_names)
    if json_path and not settings.get("auto_map"):  # a custom class may never read it
        model = _with_traits(model, TOKENIZER_JSON_TRAITS, json_traits(json_path))
    return model
