"""The graphics cards that the operating system lists, with or without a driver for them."""

from __future__ import annotations

import re
import sys

from preflight.base.text import one_line
from preflight.machine import system
from preflight.machine.host import MIB, in_wsl
from preflight.machine.record import Gpu
from preflight.machine.system import names_in, output_of, system_has, system_text

_PCI = "/sys/bus/pci/devices"
_NVIDIA, _AMD = "10de", "1002"


def list_adapters() -> tuple[Gpu, ...] | None:
    """Return the NVIDIA, AMD and Apple GPUs, or None if the system does not list them."""
    if sys.platform == "darwin":
        return _apple_chip()
    if sys.platform == "win32":
        return _windows_adapters()
    return _linux_adapters()


def _apple_chip() -> tuple[Gpu, ...]:
    chip = output_of("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string").strip()
    return (Gpu(chip, vendor="apple", unified_memory=True),) if chip.startswith("Apple") else ()


def _linux_adapters() -> tuple[Gpu, ...] | None:
    adapters = []
    for address in names_in(system.ROOT + _PCI):
        device = f"{_PCI}/{address}"
        vendor = system_text(f"{device}/vendor")[2:]
        # Class 03 is display controllers; AMD's Instinct cards are of class 12, accelerators.
        if vendor in (_NVIDIA, _AMD) and system_text(f"{device}/class").startswith(("0x03", "0x12")):
            adapters.append(Gpu() if vendor == _NVIDIA else _amd_card(device))
    if system_has("/dev/nvidia0") and not any(adapter.vendor == "nvidia" for adapter in adapters):
        adapters.append(Gpu())
    # WSL shows a virtual adapter in place of the host's cards, and some sandboxes show no bus at all.
    return tuple(adapters) if adapters or (system_has(_PCI) and not in_wsl()) else None


def _amd_card(device: str) -> Gpu:
    model, revision = (system_text(f"{device}/{name}")[2:].upper() for name in ("device", "revision"))
    listed = re.search(rf"^{model},\s*{revision},\s*(.+)$", system_text("/usr/share/libdrm/amdgpu.ids"), re.MULTILINE)
    name = listed.group(1) if listed else system_text(f"{device}/product_name") or f"AMD GPU {model}"
    total, used = (system_text(f"{device}/mem_info_vram_{name}") for name in ("total", "used"))
    if not (total.isdigit() and used.isdigit()):
        return Gpu(one_line(name), vendor="amd")
    return Gpu(one_line(name), None, int(total) // MIB, max(int(total) - int(used), 0) // MIB, vendor="amd")


if sys.platform == "win32":

    def _windows_adapters() -> tuple[Gpu, ...] | None:
        import ctypes
        import winreg

        # The registry also remembers cards that were taken out, so the configuration manager says which are present.
        present_on_bus = 0x101  # CM_GETIDLIST_FILTER_ENUMERATOR | CM_GETIDLIST_FILTER_PRESENT
        listing = ctypes.create_unicode_buffer(2**17)
        if ctypes.WinDLL("cfgmgr32").CM_Get_Device_ID_ListW("PCI", listing, len(listing), present_on_bus):
            return None

        adapters = []
        for device in ctypes.wstring_at(listing, len(listing)).rstrip("\0").upper().split("\0"):
            is_nvidia = f"VEN_{_NVIDIA.upper()}" in device
            if not is_nvidia and f"VEN_{_AMD}" not in device:
                continue
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, rf"SYSTEM\CurrentControlSet\Enum\{device}") as key:
                if any("CC_03" in name for name in winreg.QueryValueEx(key, "CompatibleIDs")[0]):
                    name = winreg.QueryValueEx(key, "DeviceDesc")[0].rpartition(";")[2]
                    adapters.append(Gpu(name, vendor="nvidia" if is_nvidia else "amd"))
        return tuple(adapters)
