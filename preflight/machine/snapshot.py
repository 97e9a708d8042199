"""The machine file: what `preflight env --json` writes and `--machine` reads."""

from __future__ import annotations

import os
from typing import Any, Literal, Mapping, get_args

from preflight.base.errors import InputError
from preflight.base.files import as_text, parse_json_object
from preflight.base.findings import Skip
from preflight.base.privacy.names import without_private_names
from preflight.base.privacy.variables import recorded_variables
from preflight.base.versions import dotted
from preflight.libraries.record import InstalledCode
from preflight.machine.cards import completed
from preflight.machine.fields import Fields
from preflight.machine.given import MachineFile, open_machine_file
from preflight.machine.packages import build_in_version, normalized
from preflight.machine.record import (
    CudaRuntime,
    Disks,
    Gpu,
    GpuProcess,
    Installer,
    Machine,
    NvmlFault,
    TorchBuild,
    UnmetRequirement,
)
from preflight.machine.visible import without_real_uuids

SCHEMA = 1

_SYSTEMS: dict[str, Literal["linux", "windows", "macos"]] = {
    "linux": "linux",
    "ubuntu": "linux",
    "wsl": "linux",
    "wsl2": "linux",
    "windows": "windows",
    "win": "windows",
    "win32": "windows",
    "macos": "macos",
    "mac": "macos",
    "osx": "macos",
    "darwin": "macos",
}
_VENDORS: dict[str, Literal["nvidia", "amd", "apple"]] = {"nvidia": "nvidia", "amd": "amd", "apple": "apple"}
_VENDOR_IN_NAME = {"amd": "amd", "radeon": "amd", "instinct": "amd", "apple": "apple"}
_INSTALLERS: dict[str, Installer] = {name: name for name in get_args(Installer)}
_BUILDS: dict[str, Literal["cuda", "rocm", "cpu"]] = {"cuda": "cuda", "rocm": "rocm", "cpu": "cpu"}


def read_machine(path: str | os.PathLike[str]) -> Machine:
    return machine_in(open_machine_file(path))


def machine_in(file: MachineFile) -> Machine:
    """The machine in a machine file, a whole report or pasted listings."""
    path, content, parsed = file
    if parsed is None:
        from preflight.machine.listings.pasted import read_listings

        if listed := read_listings(as_text(content), path):
            return listed
        if not path.lower().endswith(".json"):
            raise InputError(f"{path} is neither the JSON of `preflight env --json` nor a listing such as `pip list`")
    fields = Fields(parse_json_object(content, path) if parsed is None else parsed, f"{path}: ")
    _check_schema(fields)
    if "machine" in fields.values:
        fields = fields.table("machine")
        _check_schema(fields)
    if fields.values and not fields.values.keys() & {"schema", *Machine._fields}:
        raise InputError(f"{path} does not describe a machine; `preflight env --json` writes a file that does")
    return without_real_uuids(_machine(fields))


def machine_to_json(machine: Machine) -> dict[str, Any]:
    """All that the rules use, and nothing private. What is unknown is left out."""
    machine = without_real_uuids(machine)
    shareable = machine._replace(
        interpreter=machine.interpreter and without_private_names(machine.interpreter),
        libcudart=machine.libcudart and tuple(map(_without_private_paths, machine.libcudart)),
        code={package: code._replace(folder=None) for package, code in machine.code.items()},
        env=recorded_variables(machine.env),
        skipped=tuple(Skip(skip.id, without_private_names(skip.reason)) for skip in machine.skipped),
    )
    described = {"schema": SCHEMA, **_to_json(shareable)}
    if machine.packages or machine.packages_complete:
        described.update(packages=dict(sorted(machine.packages.items())), packages_complete=machine.packages_complete)
    return described


def _without_private_paths(runtime: CudaRuntime) -> CudaRuntime:
    real_path = runtime.real_path and without_private_names(runtime.real_path)
    return runtime._replace(path=without_private_names(runtime.path), real_path=real_path)


def _to_json(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        defaults = value._field_defaults
        known = {key: item for key, item in value._asdict().items() if item is not None and item != defaults.get(key)}
        pairs = ("compute_capability", "cuda")
        return {key: dotted(item) if key in pairs else _to_json(item) for key, item in known.items()}
    if isinstance(value, Mapping):
        return {key: _to_json(item) for key, item in value.items()}
    return [_to_json(item) for item in value] if isinstance(value, tuple) else value


def _check_schema(fields: Fields) -> None:
    if (fields.amount("schema") or SCHEMA) > SCHEMA:
        raise InputError(f"{fields.where}written by a newer preflight; upgrade with `pip install -U train-preflight`")


def _machine(fields: Fields) -> Machine:
    listed, copies, env = fields.table("packages"), fields.table("package_copies"), fields.table("env")
    packages = {normalized(name): listed.version(name) or "" for name in _names(listed)}
    gpus, runtimes, unmet = fields.tables("gpus"), fields.tables("libcudart"), fields.tables("unmet_requirements")
    skips = fields.tables("skipped") or ()
    faults: dict[str, NvmlFault] = {fault: fault for fault in get_args(NvmlFault)}
    in_version = None if fields.flag("gpu_assumed") else build_in_version(packages.get("torch", ""))
    return Machine(
        os=fields.choice("os", _SYSTEMS),
        arch=fields.text("arch"),
        wsl=fields.flag("wsl") or (fields.text("os") or "").lower().startswith("wsl"),
        container=bool(fields.flag("container")),
        python=fields.version("python"),
        interpreter=fields.text("interpreter"),
        interpreter_on_path=fields.flag("interpreter_on_path") is not False,
        installer=fields.choice("installer", _INSTALLERS) or "pip",
        glibc=fields.version("glibc"),
        nvcc=fields.version("nvcc"),
        ram_mib=fields.amount("ram_mib"),
        shm_mib=fields.amount("shm_mib"),
        disks=_disks(fields.table("disks")) if "disks" in fields.values else None,
        packages=packages,
        packages_complete="packages" in fields.values and fields.flag("packages_complete") is not False,
        not_installed=tuple(map(normalized, fields.texts("not_installed") or ())),
        torch_build=_torch_build(fields.table("torch_build")) or in_version,
        bitsandbytes_binaries=fields.texts("bitsandbytes_binaries"),
        package_copies={normalized(name): copies.texts(name) or () for name in _names(copies)},
        unmet_requirements=None if unmet is None else tuple(map(_unmet_requirement, unmet)),
        code={normalized(name): _code(fields.table("code").table(name)) for name in _names(fields.table("code"))},
        driver=fields.version("driver"),
        driver_cuda=fields.version("driver_cuda"),
        nvml_fault=fields.choice("nvml_fault", faults),
        gpus=None if gpus is None else tuple(completed(_gpu(gpu)) for gpu in gpus),
        gpu_assumed=bool(fields.flag("gpu_assumed")),
        libcudart=None if runtimes is None else tuple(_runtime(runtime, env) for runtime in runtimes),
        env={name: env.text(name) or "" for name in _names(env)},
        skipped=tuple(Skip(skip.required_text("id"), skip.required_text("reason")) for skip in skips),
    )


def _names(table: Fields) -> list[str]:
    for name in table.values:
        if not name.isprintable():
            raise InputError(f"{table.where}{name!r} is not a name")
    return list(table.values)


def _code(fields: Fields) -> InstalledCode:
    added, removed = fields.table("added"), fields.table("removed")
    return InstalledCode(
        version=fields.version("version") or "",
        like=fields.version("like"),
        added={topic: added.texts(topic) or () for topic in _names(added)},
        removed={topic: removed.texts(topic) or () for topic in _names(removed)},
        unread=fields.texts("unread") or (),
        present=fields.texts("present") or (),
        absent=fields.texts("absent") or (),
    )


def _disks(fields: Fields) -> Disks:
    return Disks(
        download_free_mib=fields.amount("download_free_mib"),
        output_free_mib=fields.amount("output_free_mib"),
        same_volume=bool(fields.flag("same_volume")),
        old_checkpoints_mib=fields.amount("old_checkpoints_mib") or 0,
    )


def _torch_build(fields: Fields) -> TorchBuild | None:
    cuda = fields.major_minor("cuda")
    kind = fields.choice("kind", _BUILDS) or ("cuda" if cuda else None)
    return TorchBuild(kind, cuda) if kind else None


def _gpu(fields: Fields, *, is_instance: bool = False) -> Gpu:
    name, total, free = fields.text("name"), fields.amount("total_mib"), fields.amount("free_mib")
    if total is not None and free is not None and free > total:
        fields.refuse("free_mib", f"at most total_mib ({total})")
    named_vendor = _VENDOR_IN_NAME.get((name or "").lower().partition(" ")[0], "nvidia")
    instances = None if is_instance else fields.tables("mig_instances")
    return Gpu(
        name=name,
        compute_capability=fields.major_minor("compute_capability"),
        total_mib=total,
        free_mib=free,
        vendor=fields.choice("vendor", _VENDORS) or _VENDORS[named_vendor],
        processes=tuple(map(_process, fields.tables("processes") or ())),
        unified_memory=bool(fields.flag("unified_memory")),
        reserved_mib=fields.amount("reserved_mib"),
        uuid=fields.text("uuid"),
        mig_instances=None if instances is None else tuple(_gpu(part, is_instance=True) for part in instances),
    )


def _process(fields: Fields) -> GpuProcess:
    return GpuProcess(fields.amount("pid") or 0, fields.text("name"), fields.amount("used_mib"))


def _runtime(fields: Fields, env: Fields) -> CudaRuntime:
    """A machine described by hand may give LD_LIBRARY_PATH, which is not kept, in place of `found_via`."""
    path = fields.required_text("path")
    folders = [folder.rstrip("/") for folder in (env.text("LD_LIBRARY_PATH") or "").split(":")]
    implied = "LD_LIBRARY_PATH" if path.rpartition("/")[0] in filter(None, folders) else None
    return CudaRuntime(path, fields.version("version"), fields.text("real_path"), fields.text("found_via") or implied)


def _unmet_requirement(fields: Fields) -> UnmetRequirement:
    return UnmetRequirement(
        package=normalized(fields.required_text("package")),
        needs=normalized(fields.required_text("needs")),
        specifier=fields.text("specifier") or "",
        installed=fields.version("installed"),
    )
