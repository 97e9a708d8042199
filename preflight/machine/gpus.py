"""The GPUs: as NVML reports them, or as the system does where NVML can't."""

from __future__ import annotations

import os
import sys
from typing import Iterator

from preflight.base.findings import Skip
from preflight.machine.adapters import list_adapters
from preflight.machine.record import Machine, NvmlFault
from preflight.machine.system import ProbeError, system_has


def probe_gpus() -> Iterator[Machine]:
    if not _has_library("libnvidia-ml.so.1", "nvml.dll"):
        yield _without_nvml("no-library")
        return

    from preflight.machine.nvml import read_nvml  # the binding takes longer to import than all other probes to run

    machine = read_nvml()
    if machine.nvml_fault == "driver-not-loaded":
        yield _without_nvml("driver-not-loaded")
    elif machine.gpus is not None and (not machine.gpus or system_has("/dev/kfd")):  # ROCm's device
        others = (adapter for adapter in list_adapters() or () if adapter.vendor != "nvidia")
        yield machine._replace(gpus=(*machine.gpus, *others))
    else:
        yield machine


def _without_nvml(fault: NvmlFault) -> Machine:
    """Return what is known of the GPUs when NVML fails.

    A missing driver is a fault only where there is a card for it to drive.
    """
    if system_has("/etc/nv_tegra_release"):
        raise ProbeError("this is a Jetson, whose GPU NVML does not report here")
    adapters = list_adapters()
    if adapters is not None and not any(adapter.vendor == "nvidia" for adapter in adapters):
        return Machine(gpus=adapters)
    if fault == "no-library" and _has_library("libcuda.so.1", "nvcuda.dll"):
        raise ProbeError("CUDA's driver library is installed but NVML is not, so the GPUs may work but can't be listed")
    if adapters is None:
        reason = "no NVIDIA driver answers, and this system does not tell whether it has an NVIDIA card"
        return Machine(skipped=(Skip("gpus", reason),))
    return Machine(nvml_fault=fault)


def _has_library(linux_name: str, windows_name: str) -> bool:
    if sys.platform == "darwin":
        return False
    if sys.platform == "win32":
        folders = (
            os.path.join(os.environ.get("WINDIR", "C:/Windows"), "System32"),
            os.path.join(os.environ.get("PROGRAMFILES", "C:/Program Files"), "NVIDIA Corporation", "NVSMI"),
        )
        return any(os.path.isfile(os.path.join(folder, windows_name)) for folder in folders)

    import ctypes

    try:
        ctypes.CDLL(linux_name)
    except OSError:
        return False
    return True
