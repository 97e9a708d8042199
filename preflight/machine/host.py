"""The operating system, its memory, and the CUDA compiler."""

from __future__ import annotations

import os
import re
import sys
from typing import Iterator

from preflight.base.cache import cached, file_stamp
from preflight.machine import system
from preflight.machine.record import Machine
from preflight.machine.system import ProbeError, find_program, output_of, system_has, system_text

MIB = 2**20


def probe_host() -> Iterator[Machine]:
    if sys.platform == "win32":
        import psutil

        arch = os.environ.get("PROCESSOR_ARCHITECTURE", "").lower().replace("amd64", "x86_64")
        yield Machine(os="windows", arch=arch or None, ram_mib=psutil.virtual_memory().total // MIB)
    else:
        ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        yield Machine(arch=os.uname().machine, ram_mib=min([ram, *_cgroup_limits()]) // MIB)
    if sys.platform == "darwin":
        yield Machine(os="macos")
    if sys.platform == "linux":
        yield Machine(os="linux", wsl=in_wsl(), container=in_container(), glibc=_glibc())
        if system_has("/dev/shm"):
            shared = os.statvfs(system.ROOT + "/dev/shm")
            yield Machine(shm_mib=shared.f_blocks * shared.f_frsize // MIB or None)  # no blocks: no limit


def probe_nvcc() -> Iterator[Machine]:
    """Yield the version of the nvcc that torch's cpp_extension, and so DeepSpeed and flash-attn, would build with."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    places = [os.path.join(home, "bin", "nvcc")] if home else ["nvcc", system.ROOT + "/usr/local/cuda/bin/nvcc"]
    nvcc = next(filter(None, map(find_program, places)), None)
    if nvcc:
        yield Machine(nvcc=cached("nvcc", [nvcc, file_stamp(nvcc)], lambda: _nvcc_version(nvcc)))


def in_wsl() -> bool:
    return "microsoft" in system_text("/proc/sys/kernel/osrelease").lower()


def in_container() -> bool:
    by_variable = any(name in os.environ for name in ("KUBERNETES_SERVICE_HOST", "SINGULARITY_CONTAINER", "container"))
    return by_variable or system_has("/.dockerenv", "/run/.containerenv")


def _nvcc_version(nvcc: str) -> str:
    found = re.search(r"release (\d+\.\d+)", output_of(nvcc, "--version"))
    if not found:
        raise ProbeError(f"{nvcc} --version names no release")
    return found.group(1)


def _glibc() -> str | None:
    if sys.platform == "win32":
        return None
    try:
        name_and_version = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):  # musl
        return None
    return name_and_version.partition(" ")[2] or None


def _cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of this process's cgroup and of each one above it.

    Slurm sets the limit on the job, not the task.
    """
    for membership in system_text("/proc/self/cgroup").splitlines():
        _, controllers, group = membership.split(":", 2)
        if not controllers:
            mount, limit_file = "/sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, limit_file = "/sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may mount its own group, or one above it, at the top; so every part of the path is tried.
        parts = [part for part in group.split("/") if part]
        spans = {tuple(parts[start:end]) for end in range(len(parts) + 1) for start in range(end + 1)}
        for span in spans:
            limit = system_text("/".join([mount, *span, limit_file]))
            if limit.isdigit():
                yield int(limit)
