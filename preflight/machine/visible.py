"""Which cards CUDA would give the job. NVML lists them all, whatever CUDA_VISIBLE_DEVICES says."""

from __future__ import annotations

import re
from typing import Sequence

from preflight.machine.record import Gpu, Machine

VARIABLE = "CUDA_VISIBLE_DEVICES"
_UUID_PREFIXES = ("GPU-", "MIG-")
_LEADING_INDEX = re.compile(r"\+?([0-9]{1,9})")  # as strtoul reads it: "1gpu2" is 1


def visible_gpus(machine: Machine) -> tuple[Gpu, ...] | None:
    """Return the NVIDIA cards (or the MIG instance) that the job would see, in CUDA's order, or None if unknown."""
    if machine.gpus is None:
        return None
    cards = _nvidia_cards(machine)
    entries = _entries(machine)
    if entries is None or not cards:
        return _as_cuda_enumerates(cards)
    if not entries[0].startswith(_UUID_PREFIXES):
        return _as_cuda_enumerates(_by_index(entries, cards))
    if any(card.uuid for card in cards):
        return _as_cuda_enumerates(_by_uuid(entries, cards))
    # Described cards have no UUIDs, which matters only if they differ.
    if entries[0].startswith("GPU-") and _alike(cards):
        return _as_cuda_enumerates(cards[: len(entries)])
    return None


def order_is_uncertain(machine: Machine) -> bool:
    """Return whether CUDA may number the cards differently than we do.

    CUDA numbers mixed cards fastest first, by a ranking of its own; we number them by PCI address, as NVML does.
    """
    entries = _entries(machine)
    if entries and entries[0].startswith(_UUID_PREFIXES):
        return False
    return machine.env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" and not _alike(_nvidia_cards(machine))


def without_real_uuids(machine: Machine) -> Machine:
    """Return the machine with the same visible cards, and with placeholders for the UUIDs that would identify it."""
    renamed = tuple(_with_stand_ins(gpu, number) for number, gpu in enumerate(machine.gpus or ()))
    devices = _with_instances(machine.gpus or ())
    stand_ins = _with_instances(renamed)
    env = dict(machine.env)
    entries = _entries(machine) or []
    if any(entry.startswith(_UUID_PREFIXES) for entry in entries):
        for position, entry in enumerate(entries):
            if entry.startswith(_UUID_PREFIXES):
                match = _only_match(entry, devices)
                entries[position] = f"{entry[:4]}unknown" if match is None else str(stand_ins[match].uuid)
        env[VARIABLE] = ",".join(entries)
    return machine._replace(gpus=None if machine.gpus is None else renamed, env=env)


def _with_stand_ins(gpu: Gpu, number: int) -> Gpu:
    if gpu.mig_instances:
        instances = (part._replace(uuid=f"MIG-{number:02}-{slot:02}") for slot, part in enumerate(gpu.mig_instances))
        gpu = gpu._replace(mig_instances=tuple(instances))
    return gpu._replace(uuid=f"GPU-{number:02}") if gpu.uuid else gpu


def _nvidia_cards(machine: Machine) -> list[Gpu]:
    return [gpu for gpu in machine.gpus or () if gpu.vendor == "nvidia"]


def _entries(machine: Machine) -> list[str] | None:
    setting = machine.env.get(VARIABLE)
    return None if setting is None else [entry.strip() for entry in setting.split(",")]


def _alike(cards: Sequence[Gpu]) -> bool:
    return len({(card.name, card.compute_capability) for card in cards}) <= 1


def _by_index(entries: Sequence[str], cards: Sequence[Gpu]) -> list[Gpu]:
    matches = [_LEADING_INDEX.match(entry) for entry in entries]
    return _select([int(match.group(1)) if match else None for match in matches], cards)


def _by_uuid(entries: Sequence[str], cards: Sequence[Gpu]) -> list[Gpu]:
    devices = _with_instances(cards)
    return _select([_only_match(entry, devices) for entry in entries], devices)


def _select(positions: Sequence[int | None], devices: Sequence[Gpu]) -> list[Gpu]:
    """Return the devices at these positions. An invalid entry ends the list; a repeated one hides every card."""
    chosen: list[int] = []
    for position in positions:
        if position is None or position >= len(devices):
            break
        if position in chosen:
            return []
        chosen.append(position)
    return [devices[position] for position in chosen]


def _only_match(entry: str, devices: Sequence[Gpu]) -> int | None:
    if not entry.startswith(_UUID_PREFIXES):
        return None
    matches = [position for position, device in enumerate(devices) if (device.uuid or "").startswith(entry)]
    return matches[0] if len(matches) == 1 else None


def _with_instances(cards: Sequence[Gpu]) -> list[Gpu]:
    return [*cards, *(instance for card in cards for instance in card.mig_instances or ())]


def _as_cuda_enumerates(devices: Sequence[Gpu]) -> tuple[Gpu, ...]:
    """Return the devices that CUDA would list.

    A process gets one MIG instance and nothing beside it. A card in MIG mode with no instances is unusable.
    """
    for device in devices:
        if device.mig_instances:
            return device.mig_instances[:1]
        if (device.uuid or "").startswith("MIG-"):
            return (device,)
    return tuple(device for device in devices if device.mig_instances is None)
