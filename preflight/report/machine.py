"""A machine as text, for `preflight env`."""

from __future__ import annotations

from typing import Sequence

from preflight.base.libraries import CORE_LIBRARIES, libraries_with
from preflight.base.units import size
from preflight.base.versions import dotted
from preflight.machine.record import CudaRuntime, Gpu, Machine
from preflight.report.text import Console, listed


def machine_text(machine: Machine, console: Console) -> str:
    rows: dict[str, Sequence[str | list[str]]] = {
        "Host": [listed(_host(machine))],
        "Python": [listed(filter(None, (machine.python, machine.interpreter)))],
        "Stack": [listed(_libraries(machine)), *_duplicates(machine)],
        "Driver": [_driver(machine)],
        "GPUs": [f"{index}: {_gpu(gpu)}" for index, gpu in enumerate(machine.gpus or ())]
        or ["unknown" if machine.gpus is None else "none"],
        "CUDA": [*_builds(machine), *map(_runtime, machine.libcudart or ())],
        "Env": [[f"{name}={value}" for name, value in machine.env.items()]],
        "Skipped": [f"{skip.id}: {skip.reason}" for skip in machine.skipped],
    }
    return "\n".join(line for label, paragraphs in rows.items() for line in console.row(label, *paragraphs))


def _host(machine: Machine) -> list[str]:
    facts = (
        " ".join(filter(None, (machine.os, machine.arch))),
        "WSL" if machine.wsl else "",
        "in a container" if machine.container else "",
        f"glibc {machine.glibc}" if machine.glibc else "",
        f"RAM {size(machine.ram_mib)}" if machine.ram_mib else "",
        f"/dev/shm {size(machine.shm_mib)}" if machine.shm_mib else "",
    )
    return [fact for fact in facts if fact]


def _libraries(machine: Machine) -> list[str]:
    packages = machine.packages
    found = [f"{name} {packages[name]}" for name in libraries_with("shown") if name in packages]
    missing = [f"no {name}" for name in CORE_LIBRARIES if name not in packages and machine.packages_complete]
    return found + missing or ["unknown"]


def _duplicates(machine: Machine) -> list[str]:
    return [f"{name} has several copies: {', '.join(copies)}" for name, copies in machine.package_copies.items()]


def _driver(machine: Machine) -> str:
    if machine.driver is None:
        return f"not working ({machine.nvml_fault})" if machine.nvml_fault else ""
    return machine.driver + (f", for CUDA up to {machine.driver_cuda}" if machine.driver_cuda else "")


def _gpu(gpu: Gpu) -> str:
    facts = [gpu.name or "unnamed"]
    if gpu.compute_capability:
        facts.append(f"capability {dotted(gpu.compute_capability)}")
    if gpu.total_mib is not None:
        free = "" if gpu.free_mib is None else f"{size(gpu.free_mib)} free of "
        facts.append(free + size(gpu.total_mib))
    if gpu.mig_instances is not None:
        facts.append(f"split by MIG into {len(gpu.mig_instances)}")
    for process in gpu.processes:
        held = "some" if process.used_mib is None else size(process.used_mib)
        facts.append(f"{process.name or 'process'} (pid {process.pid}) holds {held}")
    return ", ".join(facts)


def _builds(machine: Machine) -> list[str]:
    build, facts = machine.torch_build, []
    if build:
        target = {"cuda": "CUDA", "rocm": "ROCm", "cpu": "the CPU only"}[build.kind]
        facts.append(f"torch is built for {target} {dotted(build.cuda or ())}")
    if machine.nvcc:
        facts.append(f"nvcc {machine.nvcc}")
    return facts


def _runtime(runtime: CudaRuntime) -> list[str]:
    via = [f"({runtime.found_via})"] if runtime.found_via else []
    return [f"libcudart {runtime.version or 'of unknown version'}:", runtime.path, *via]
