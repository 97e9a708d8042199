"""The job in a saved report, so that it can be judged again elsewhere.

A report keeps what its author said, and where. Defaults are worked out again, since a flag may change them.
"""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, get_args, get_type_hints

from preflight.base.findings import Skip
from preflight.job.deepspeed import read_deepspeed
from preflight.job.layer import Decision, Layer, Request, read_setting
from preflight.job.record import SAVED_JOB, Job, Origin
from preflight.job.settings import SETTINGS
from preflight.job.values import ModuleNames, NameOrPath, Path
from preflight.machine.fields import Fields

_BY_NAME = {setting.name: setting for setting in SETTINGS}
_PARALLEL = ("strategy", "device_map")
_ON_THE_AUTHORS_DISK = ("data",)  # the report's summary stands in for it


class Asked(NamedTuple):
    """How a check was asked for, apart from its job and its machine."""

    command: str | None = None
    config_files: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    strict: bool = False
    matrix: Mapping[str, Any] | None = None  # the user's own entries


def request_to_json(request: Request, asked: Asked, job: Job) -> dict[str, Any]:
    said: dict[str, Any] = {}
    for name, (value, origin) in request.layer.items():
        said[name] = origin._asdict()
        if name not in _BY_NAME or value != getattr(job, name) or not _reads_back(name, job):
            said[name]["value"] = value
    return {**asked._asdict(), "said": said, "unread": request.unread, "skipped": request.skipped}


def _reads_back(name: str, job: Job) -> bool:
    """Whether the report's `job`, which joins lists with commas, holds this value exactly."""
    value = getattr(job, name)
    return not isinstance(value, tuple) or (isinstance(_BY_NAME[name].kind, ModuleNames) and _are_names(value))


def _are_names(names: tuple[str, ...]) -> bool:
    return bool(names) and all(name.isidentifier() for name in names)


def saved_asking(report: Mapping[str, Any], file_name: str) -> Asked:
    fields = Fields(report, f"{file_name}: ").table("request")
    return Asked(
        command=fields.any_text("command") or None,
        config_files=tuple(map(str, _list(fields, "config_files"))),
        ignore=fields.texts("ignore") or (),
        strict=bool(fields.flag("strict")),
        matrix=fields.table("matrix").values or None,
    )


def over_saved_job(given: Request, report: Mapping[str, Any], file_name: str) -> Request:
    """What is given now, over what the report's author said."""
    if not report:
        return given
    fields = Fields(report, f"{file_name}: ")
    configs, saved = fields.table("configs"), fields.table("request")
    request = Request({}, train_args=_whole(configs, "train_args"), deepspeed=_whole(configs, "deepspeed"))
    if "said" in saved.values:
        layer = _said(saved.table("said"), fields.table("job"), file_name)
    else:
        layer = read_deepspeed(request.deepspeed, file_name).layer if request.deepspeed else {}
        layer.update(_by_hand(fields, file_name))
    replaced = _PARALLEL if given.layer.keys() & set(_PARALLEL) else ()
    unread = saved.table("unread")
    skips = [Skip(skip.required_text("id"), skip.any_text("reason")) for skip in saved.tables("skipped") or ()]
    request = request._replace(
        layer={name: said for name, said in layer.items() if name not in (*replaced, *_ON_THE_AUTHORS_DISK)},
        unread={name: unread.any_text(name) for name in unread.values},
        skipped=tuple(skip for skip in skips if skip.id not in given.layer),
    )
    return request.overridden_by(given)


def _said(said: Fields, job: Fields, file_name: str) -> Layer:
    """Names that a later release has added are passed over."""
    kinds = {kind: kind for kind in get_args(get_type_hints(Origin)["kind"])}
    layer = {}
    for name in said.values:
        if name in Job._fields and name not in ("train_args", "deepspeed", "origins"):
            one = said.table(name)
            origin = Origin(one.choice("kind", kinds) or "file", one.any_text("where"), one.any_text("key"))
            raw = _whole(said, name).get("value", job.values.get(name))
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


def _by_hand(report: Fields, file_name: str) -> Layer:
    """A report with no `request`: every setting of its `job` that isn't marked as a default."""
    job, origins = report.table("job"), report.table("job_origins")
    layer: Layer = {}
    for setting in SETTINGS:
        value, kind = job.values.get(setting.name), origins.table(setting.name).text("kind")
        if value is not None and kind not in ("library", "assumed"):
            layer.update(read_setting(setting, value, Origin("file", file_name, SAVED_JOB + setting.name)))
    return layer


def _whole(fields: Fields, key: str) -> Mapping[str, Any]:
    """A table with its nulls, which Fields leaves out."""
    table = fields.values.get(key, {})
    return table if isinstance(table, dict) else fields.refuse(key, "a JSON object, in braces")


def _list(fields: Fields, key: str) -> list[Any]:
    value = fields.values.get(key) or []
    return value if isinstance(value, list) else fields.refuse(key, "a list")
