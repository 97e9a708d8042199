"""Every CUDA runtime library that bitsandbytes or the loader could find. None is loaded."""

from __future__ import annotations

import os
import re
import sys
from typing import Iterable, Iterator, Sequence

from preflight.machine import system
from preflight.machine.record import CudaRuntime, Machine

# Looked up by name, because a variable may point at a folder of a million training files.
_LINUX_NAMES = tuple(f"libcudart.so{end}" for end in ("", ".10.1", ".10.2", ".11.0", ".12", ".12.0", ".13", ".14"))
_WINDOWS_NAMES = tuple(f"cudart64_{end}.dll" for end in ("101", "102", "110", "12", "13", "14"))

# What bitsandbytes' search skips (cuda_setup/env_vars.py in 0.39.1), besides names that hold CONDA.
_UNSEARCHED_VARIABLES = {
    *("_", "DBUS_SESSION_BUS_ADDRESS", "HOME", "LESSCLOSE", "LESSOPEN", "MAIL", "OLDPWD", "PATH", "PWD", "SHELL"),
    *("SSH_AUTH_SOCK", "SSH_TTY", "TMUX", "XDG_DATA_DIRS", "XDG_GREETER_DATA_DIR", "XDG_RUNTIME_DIR"),
}
_LOADER_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib")
_WHEEL_FOLDERS = ("cuda_runtime/lib", "cuda_runtime/bin", "cu13/lib", "cu13/bin/x86_64", "cu14/lib")


def probe_runtimes() -> Iterator[Machine]:
    """Yield the CUDA runtimes, in the order of bitsandbytes' search and then the loader's."""
    names = _WINDOWS_NAMES if sys.platform == "win32" else _LINUX_NAMES
    folders = _windows_folders() if sys.platform == "win32" else _linux_folders()
    runtimes = (_runtime(path, found_via) for found_via, folder in folders for path in _files_in(folder, names))
    yield Machine(libcudart=each_path_once(runtimes))


def each_path_once(runtimes: Iterable[CudaRuntime]) -> tuple[CudaRuntime, ...]:
    """Return the runtimes without duplicates. A file that is found in several ways counts under the first."""
    found: dict[str, CudaRuntime] = {}
    for runtime in runtimes:
        found.setdefault(runtime.path, runtime)
    return tuple(found.values())


def bundled_runtimes(
    search_path: Sequence[str], torch_folder: str | None, torch_cuda: str | None
) -> tuple[CudaRuntime, ...]:
    """Return the CUDA runtimes that come with NVIDIA's wheels and with torch's."""
    runtimes = []
    for folder in dict.fromkeys(search_path):
        if os.path.isdir(os.path.join(folder, "nvidia")):
            for inner in _WHEEL_FOLDERS:
                paths = _files_in(os.path.join(folder, "nvidia", inner), _LINUX_NAMES + _WINDOWS_NAMES)
                runtimes += [_runtime(path, "wheel") for path in paths]
    if torch_folder:
        folder = os.path.join(torch_folder, "lib")
        for name in system.names_in(folder):
            if re.match(r"libcudart(-\w+)?\.so|cudart64_\d+\.dll", name):
                runtimes.append(_runtime(os.path.join(folder, name), "wheel")._replace(version=torch_cuda))
    return tuple(runtimes)


def _linux_folders() -> Iterator[tuple[str, str]]:
    variables = dict(os.environ)
    if variables.get("CONDA_PREFIX"):
        yield "CONDA_PREFIX", os.path.join(variables["CONDA_PREFIX"], "lib")
    for name in sorted(variables, key=lambda name: (name != "LD_LIBRARY_PATH", name)):
        if "/" in variables[name] and "CONDA" not in name and name not in _UNSEARCHED_VARIABLES:
            yield from ((name, folder) for folder in variables[name].split(":") if folder)
    yield "default", system.ROOT + "/usr/local/cuda/lib64"

    # The loader's cache holds its libraries' paths as plain strings.
    cached = [path for path in system.system_text("/etc/ld.so.cache").split("\0") if "/libcudart.so" in path]
    for folder in dict.fromkeys([*map(os.path.dirname, cached), *_LOADER_FOLDERS]):
        yield "loader", system.ROOT + folder


def _windows_folders() -> Iterator[tuple[str, str]]:
    for name, inner in (("CONDA_PREFIX", "bin"), ("CONDA_PREFIX", "Library/bin"), ("CUDA_PATH", "bin")):
        if os.environ.get(name):
            yield name, os.path.join(os.environ[name], inner)
    yield from (("PATH", folder) for folder in os.get_exec_path() if folder)


def _files_in(folder: str, names: Sequence[str]) -> list[str]:
    if not os.path.isdir(folder):
        return []
    paths = (os.path.abspath(os.path.join(folder, name)) for name in names)
    return [path for path in paths if os.path.isfile(path)]


def _runtime(path: str, found_via: str) -> CudaRuntime:
    real_path = os.path.realpath(path)
    return CudaRuntime(path, _version(real_path), real_path, found_via)


def _version(real_path: str) -> str | None:
    # Only a three-part ending is a version: every 11.x release is also named libcudart.so.11.0.
    in_name = re.search(r"\.so\.(\d+\.\d+)\.\d+$", real_path)
    if in_name:
        return in_name.group(1)
    header = os.path.join(os.path.dirname(os.path.dirname(real_path)), "include", "cuda_runtime_api.h")
    try:
        with open(header, "rb") as file:
            defined = re.search(rb"#define CUDART_VERSION +(\d+)", file.read(32_768))
    except OSError:
        return None
    return decoded_cuda_version(int(defined.group(1))) if defined else None


def decoded_cuda_version(number: int) -> str:
    """Return a CUDA version as text. NVIDIA writes 12.1 as 12010."""
    return f"{number // 1000}.{number % 1000 // 10}"
