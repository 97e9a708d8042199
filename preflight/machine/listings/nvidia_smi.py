"""nvidia-smi's table. Its "CUDA Version" is the newest that the driver knows, and says nothing of torch."""

from __future__ import annotations

import re
from typing import Sequence

from preflight.base.versions import release
from preflight.machine.cards import reserve_mib
from preflight.machine.record import Gpu, GpuProcess, Machine, NvmlFault

_DRIVER = re.compile(r"NVIDIA-SMI [0-9.]+ .*?(?:Driver|KMD) Version: ([0-9]{3}\.[0-9.]+)")
_DRIVER_CUDA = re.compile(r"CUDA (?:UMD )?Version: ([0-9]{1,2}\.[0-9])")
_CARD = re.compile(r"\| ?([0-9]{1,2}) ([^|]+?) ?(On|Off|WDDM|TCC|MCDM)\*? ?\| ?[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:")
_MEMORY = re.compile(r"\| ?([0-9]{1,7})MiB ?/ ?([0-9]{1,7})MiB ?\|")
_PROCESS = re.compile(r"\| ?([0-9]{1,2}) (?:\S+ \S+ )?([0-9]{1,9}) [CGM+]{1,3} (.+) ([0-9]{1,7})MiB ?\|")
_FAULTS: dict[str, NvmlFault] = {
    "Failed to initialize NVML: Driver/library version mismatch": "version-mismatch",
    "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver": "driver-not-loaded",
}
_COUNTS_RESERVE_APART = (510,)  # older drivers leave it out of the total


def read_nvidia_smi(lines: Sequence[str]) -> Machine:
    """Return the machine in nvidia-smi's table. If there are several tables, use the first."""
    machine = Machine()
    rows = [" ".join(line.split()) for line in lines]
    cards: dict[str, Gpu] = {}
    for row, next_row in zip(rows, [*rows[1:], ""]):
        if driver := _DRIVER.search(row):
            if cards:
                break
            cuda = _DRIVER_CUDA.search(row)
            machine = machine._replace(driver=driver[1], driver_cuda=cuda[1] if cuda else None)
        elif card := _CARD.match(row):
            cards.setdefault(card[1], _card(card[2], next_row, machine.driver))
            machine = machine._replace(os="linux" if card[3] in ("On", "Off") else "windows")
        elif (process := _PROCESS.match(row)) and process[1] in cards:
            user = GpuProcess(int(process[2]), re.split(r"[/\\]", process[3])[-1], int(process[4]))
            cards[process[1]] = cards[process[1]]._replace(processes=(*cards[process[1]].processes, user))
    if cards:
        return machine._replace(gpus=tuple(cards.values()))
    faults = (fault for message, fault in _FAULTS.items() if any(row.startswith(message) for row in rows))
    return machine._replace(nvml_fault=next(faults, None))


def _card(name: str, memory_row: str, driver: str | None) -> Gpu:
    memory = _MEMORY.search(memory_row)
    if not memory:
        return Gpu(name)
    used, total = int(memory[1]), int(memory[2])
    is_apart = (release(driver) or _COUNTS_RESERVE_APART) >= _COUNTS_RESERVE_APART
    reserved = min(total, reserve_mib(name, total)) if is_apart else 0
    return Gpu(name, total_mib=total, free_mib=max(0, total - reserved - used), reserved_mib=reserved)
