"""The job in a saved report, so that it can be judged again elsewhere.

A report keeps what its author said, and where. Defaults are worked out again, since a flag may change them.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Mapping, NamedTuple, Sequence, Tuple

from preflight.base.codec import Converters, Node, from_json
from preflight.base.converters import FORGIVING, any_text, each, line, required_line
from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.base.gaps import RUN_IT, Gap, not_modelled, unread
from preflight.job.deepspeed import read_deepspeed
from preflight.job.formats.keys import read_keys
from preflight.job.formats.reading import Reading
from preflight.job.invocation import Invocation
from preflight.job.layer import Decision, Layer, Request, read_setting
from preflight.job.record import DERIVED_FIELDS, SAVED_JOB, Job, Origin
from preflight.job.settings import SETTINGS
from preflight.job.values import ModuleNames, NameOrPath, Path
from preflight.trainers import PLAIN_TRAINER, trainer_named

_BY_NAME = {setting.name: setting for setting in SETTINGS}
_PARALLEL = ("strategy", "device_map")
_FROM_GAPS = ("unmodelled", "may_need_more")
_ON_THE_AUTHORS_DISK = ("data", "picture_folders")  # the report's summary stands in for it


class CheckOptions(NamedTuple):
    """The options of a check, apart from its job and its machine."""

    command: str | None = None
    config_files: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    strict: bool = False
    matrix: Mapping[str, Any] | None = None  # the user's own entries


_CONVERTERS: Converters = {
    **FORGIVING,
    CheckOptions.command: lambda node: any_text(node) or None,
    CheckOptions.config_files: each(any_text),
    CheckOptions.matrix: lambda node: {name: entry.value for name, entry in node.entries().items()} or None,
    Skip.id: required_line,
    Gap.id: required_line,
}


def request_to_json(request: Request, options: CheckOptions, job: Job) -> dict[str, Any]:
    said: dict[str, Any] = {}
    for name, (value, origin) in request.layer.items():
        said[name] = origin._asdict()
        if name not in _BY_NAME or value != getattr(job, name) or not _reads_back(name, job):
            said[name]["value"] = value
    # The gaps are written in the form of release 0.1 too, for the programs that read that.
    for name in filter(job._asdict().get, _FROM_GAPS):
        said.setdefault(name, {**Origin("file", key="gaps")._asdict(), "value": getattr(job, name)})
    skipped = list(dict.fromkeys((*request.skipped, *(gap.skip for gap in request.gaps))))
    saved = {**options._asdict(), "said": said, "unread": request.unread, "skipped": skipped, "gaps": request.gaps}
    return {**saved, "invocation": request.invocation} if request.invocation.keys or request.invocation.call else saved


def _reads_back(name: str, job: Job) -> bool:
    """Return whether the report's `job`, which joins lists with commas, holds this value exactly."""
    value = getattr(job, name)
    return not isinstance(value, tuple) or (isinstance(_BY_NAME[name].kind, ModuleNames) and _are_names(value))


def _are_names(names: tuple[str, ...]) -> bool:
    return bool(names) and all(name.isidentifier() for name in names)


def saved_options(report: Mapping[str, Any], file_name: str) -> CheckOptions:
    return from_json(CheckOptions, Node(report, file_name)["request"], _CONVERTERS)


def over_saved_job(given: Request, report: Mapping[str, Any], file_name: str) -> Request:
    """Return what is given now, over what the report's author said."""
    if not report:
        return given
    node = Node(report, file_name)
    configs, saved = node["configs"], node["request"]
    request = Request({}, train_args=configs["train_args"].table(), deepspeed=configs["deepspeed"].table())
    if "said" in saved:
        layer = _saved_settings(saved["said"], node["job"], file_name)
    else:
        layer = read_deepspeed(request.deepspeed, file_name).layer if request.deepspeed else {}
        layer.update(_handwritten_settings(node, file_name))
    replaced = _PARALLEL if given.layer.keys() & set(_PARALLEL) else ()
    skips = from_json(Tuple[Skip, ...], saved["skipped"], _CONVERTERS)
    if "gaps" in saved:
        gaps = from_json(Tuple[Gap, ...], saved["gaps"], _CONVERTERS)
        layer = {name: said for name, said in layer.items() if name not in _FROM_GAPS}
        skips = tuple(skip for skip in skips if skip not in [gap.skip for gap in gaps])
    else:
        gaps = _gaps_of_release_01(layer, skips, {} if "live" in node else request.train_args, file_name)
    request = request._replace(
        gaps=gaps,
        invocation=from_json(Invocation, saved["invocation"], _CONVERTERS),
        layer={name: said for name, said in layer.items() if name not in (*replaced, *_ON_THE_AUTHORS_DISK)},
        unread=from_json(Mapping[str, str], saved["unread"]),
        skipped=tuple(skip for skip in skips if skip.id not in given.layer),
    )
    return request.overridden_by(given).with_deepspeed_from(given)


def _gaps_of_release_01(
    layer: Layer, skips: Sequence[Skip], keys: Mapping[str, Any], file_name: str
) -> tuple[Gap, ...]:
    """Return the gaps of a report that has none: it lists the features that aren't modelled, and has skips."""
    features = layer["unmodelled"].value if "unmodelled" in layer else ()
    only_saves = not ("may_need_more" in layer and layer["may_need_more"].value)
    # That release passed over the keys that it didn't know, so they are read again.
    reading = Reading(keys, Origin("file", file_name))
    with suppress(InputError):
        read_keys(trainer_named(layer["trainer"].value if "trainer" in layer else PLAIN_TRAINER).keys, reading)
    features = [feature for feature in features if all(gap.leaves_out != feature for gap in reading.gaps)]
    return (
        *reading.gaps,
        *(unread(*skip, RUN_IT) for skip in skips if skip.id in ("script", "deepspeed-config")),
        *(not_modelled(feature, only_saves=only_saves) for feature in features),
    )


def _saved_settings(said: Node, job: Node, file_name: str) -> Layer:
    """Return the settings that the report's author gave. Names that a later release has added are ignored."""
    layer = {}
    for name, one in said.entries().items():
        if name in Job._fields and (name in _FROM_GAPS or name not in DERIVED_FIELDS):
            origin = from_json(Origin, one.with_defaults(kind="file"))
            raw = one.table().get("value", job[name].value)
            layer[name] = Decision(_value(name, raw, Origin("file", file_name, SAVED_JOB + name)), origin)
    return layer


def _value(name: str, raw: object, place: Origin) -> Any:
    default = Job._field_defaults[name]
    if raw is None and default is None:
        return None
    if isinstance(default, tuple) and isinstance(raw, list):
        return tuple(map(str, raw))
    if isinstance(default, Mapping) and isinstance(raw, dict):
        return {key: str(value) for key, value in raw.items()}
    if name == "strategy":
        return read_setting(_BY_NAME["parallel"], raw, place).get(name, Decision(None, place)).value
    if name not in _BY_NAME:
        return raw if type(raw) is type(default) else default
    if isinstance(_BY_NAME[name].kind, (Path, NameOrPath)) and isinstance(raw, str):
        return raw  # its `~` is not this user's
    return read_setting(_BY_NAME[name], raw, place)[name].value


def _handwritten_settings(report: Node, file_name: str) -> Layer:
    """Return the settings of a report with no `request`: all in its `job` that aren't marked as defaults."""
    job, origins = report["job"], report["job_origins"]
    layer: Layer = {}
    for setting in SETTINGS:
        value, kind = job[setting.name].value, line(origins[setting.name]["kind"])
        if value is not None and kind not in ("library", "assumed"):
            layer.update(read_setting(setting, value, Origin("file", file_name, SAVED_JOB + setting.name)))
    return layer
