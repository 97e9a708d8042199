"""A machine from JSON that a person may have written: the spellings that are accepted, and what may be left out."""

from __future__ import annotations

import re
from typing import Callable, Tuple

from preflight.base.codec import Converters, Node, from_json
from preflight.base.converters import FORGIVING, each, line, required_line
from preflight.base.findings import Skip
from preflight.libraries.record import InstalledCode
from preflight.machine.cards import completed
from preflight.machine.packages import build_in_version, normalized
from preflight.machine.record import CudaRuntime, Gpu, Machine, TorchBuild, UnmetRequirement

_SYSTEMS = {
    **dict.fromkeys(("linux", "ubuntu", "wsl", "wsl2"), "linux"),
    **dict.fromkeys(("windows", "win", "win32"), "windows"),
    **dict.fromkeys(("macos", "mac", "osx", "darwin"), "macos"),
}
_VENDOR_IN_NAME = {"amd": "amd", "radeon": "amd", "instinct": "amd", "apple": "apple"}


def described_machine(node: Node) -> Machine:
    machine = from_json(Machine, node.with_defaults(packages_complete=True), _CONVERTERS)
    in_version = None if machine.gpu_assumed else build_in_version(machine.packages.get("torch", ""))
    library_path = machine.env.get("LD_LIBRARY_PATH", "")
    return machine._replace(
        wsl=machine.wsl or line(node["os"]).lower().startswith("wsl"),
        packages_complete=machine.packages_complete and "packages" in node,
        torch_build=machine.torch_build or in_version,
        gpus=machine.gpus and tuple(map(completed, machine.gpus)),
        libcudart=machine.libcudart and tuple(_with_found_via(runtime, library_path) for runtime in machine.libcudart),
    )


def _with_found_via(runtime: CudaRuntime, library_path: str) -> CudaRuntime:
    """Return the runtime with `found_via` filled in.

    A machine described by hand may give LD_LIBRARY_PATH, which is not kept, in place of `found_via`.
    """
    folders = filter(None, (folder.rstrip("/") for folder in library_path.split(":")))
    implied = "LD_LIBRARY_PATH" if runtime.path.rpartition("/")[0] in folders else None
    return runtime._replace(found_via=runtime.found_via or implied)


def _version(node: Node) -> str | None:
    if node.value in (None, ""):
        return None
    found = re.fullmatch(r"v?([0-9][0-9A-Za-z.+!_-]{0,99})", str(node.value).strip())
    if not found or isinstance(node.value, float):  # JSON reads 3.10 as 3.1
        node.refuse('a version in quotes, such as "3.10"')
    return found[1]


def _major_minor(node: Node) -> tuple[int, int]:
    text = ".".join(map(str, node.value)) if isinstance(node.value, list) else str(node.value).strip()
    found = re.fullmatch(r"([0-9]{1,2})(?:\.([0-9]))?|sm_?([0-9]{1,2})([0-9])", text)
    if not found or int(found[1] or 0) > 30:
        node.refuse('two numbers, such as "8.6"')
    return int(found[1] or found[3]), int(found[2] or found[4] or 0)


def _package(node: Node) -> str:
    return normalized(required_line(node))


def _by_package(convert: Callable[[Node], object]) -> Callable[[Node], object]:
    return lambda node: {normalized(name): convert(entry) for name, entry in node.entries().items()}


def _torch_build(node: Node) -> TorchBuild | None:
    is_told = "kind" in node or "cuda" in node
    return from_json(TorchBuild, node.with_defaults(kind="cuda"), _CONVERTERS) if is_told else None


def _gpu(node: Node, *, is_instance: bool = False) -> Gpu:
    vendor = _VENDOR_IN_NAME.get(line(node["name"]).lower().partition(" ")[0])
    instances = None if is_instance else each(lambda part: _gpu(part, is_instance=True))
    gpu = from_json(Gpu, node.with_defaults(vendor=vendor), {**_CONVERTERS, Gpu.mig_instances: instances})
    if gpu.total_mib is not None and (gpu.free_mib or 0) > gpu.total_mib:
        node["free_mib"].refuse(f"at most total_mib ({gpu.total_mib})")
    return gpu


_CONVERTERS: Converters = {
    **FORGIVING,
    str: line,
    Tuple[int, int]: _major_minor,
    **dict.fromkeys((Machine.python, Machine.glibc, Machine.nvcc, Machine.driver, Machine.driver_cuda), _version),
    **dict.fromkeys((CudaRuntime.version, UnmetRequirement.installed, InstalledCode.like), _version),
    **dict.fromkeys((CudaRuntime.path, Skip.id, Skip.reason), required_line),
    **dict.fromkeys((UnmetRequirement.package, UnmetRequirement.needs), _package),
    Machine.os: lambda node: node.one_of(_SYSTEMS),
    Machine.packages: _by_package(lambda node: _version(node) or ""),
    Machine.not_installed: each(_package),
    Machine.torch_build: _torch_build,
    Machine.package_copies: _by_package(each(required_line)),
    **dict.fromkeys(
        (Machine.code, Machine.parsers), _by_package(lambda node: from_json(InstalledCode, node, _CONVERTERS))
    ),
    Machine.gpus: each(_gpu),
    InstalledCode.version: lambda node: _version(node) or "",
    InstalledCode.folder: None,  # a file from elsewhere must not point at this machine's folders
    Machine.folders: None,
}
