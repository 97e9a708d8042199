"""The `name: value` reports of torch's collect_env, and of `env` in transformers, accelerate, TRL and LLaMA-Factory."""

from __future__ import annotations

import re
from typing import Mapping, Sequence

from preflight.base.findings import Skip
from preflight.machine.listings.package_lists import VERSION, package_name
from preflight.machine.record import GPU_COUNT_UNKNOWN, Gpu, Machine, TorchBuild

Report = Mapping[str, str]  # by name, in lower case

_LIBRARIES = """
    accelerate bitsandbytes datasets deepspeed diffusers flax huggingface-hub jax jaxlib liger-kernel llamafactory numpy
    peft safetensors tensorflow tokenizers torch transformers trl vllm xformers
"""
_MOST_CARDS = 64
_NVIDIA_NAME = r"(?i)nvidia|tesla|geforce|quadro|titan|grid|[rg]tx|[ahlptv][0-9]{1,3}[a-z]?\b"
_AMD_NAME = r"(?i)amd|radeon|instinct"


def read_env_reports(lines: Sequence[str]) -> Machine:
    report: dict[str, str] = {}
    for line in lines:
        name, _, value = line.replace("\uff1a", ":").partition(":")
        if value.strip():
            report.setdefault(" ".join(name.lower().split()), value.strip())
    packages, not_installed = _libraries(report)
    platform = " ".join(report.get(name, "") for name in ("platform", "python platform", "os")).lower()
    ram_gib = _found(r"^([0-9]{1,6}\.[0-9]+) GB", report.get("system ram", ""))
    gpus, are_all = _gpus(report)
    return _system(platform)._replace(
        python=_found(r"^([23]\.[0-9]{1,2}(?:\.[0-9]{1,2})?)", report.get("python version", "")),
        glibc=_found(r"glibc-?(2\.[0-9]{1,2})", report.get("libc version", "") or _trusted_for_glibc(platform, report)),
        nvcc=_found(r"^([0-9]{1,2}\.[0-9])", report.get("cuda runtime version", "")),  # it is what nvcc prints
        ram_mib=round(float(ram_gib) * 1024) if ram_gib else None,
        packages=packages,
        not_installed=not_installed,
        torch_build=_torch_build(report),
        driver=_found(r"^([0-9]{3}\.[0-9.]+)", report.get("nvidia driver version", "")),
        gpus=gpus or None,
        skipped=(Skip(GPU_COUNT_UNKNOWN, "the listing names only the first GPU"),) if gpus and not are_all else (),
    )


def _found(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text)
    return found[1] if found else None


def _libraries(report: Report) -> tuple[dict[str, str], tuple[str, ...]]:
    packages: dict[str, str] = {}
    not_installed = []
    for name, value in report.items():
        library, is_version, _ = name.partition(" version")
        library = package_name(library.replace(" ", "-"))
        if not is_version or library not in _LIBRARIES.split():
            continue
        if version := re.match(VERSION, value):
            packages.setdefault(library, version[0])
        elif value.lower().startswith("not installed"):
            not_installed.append(library)
    return packages, tuple(not_installed)


def _system(platform: str) -> Machine:
    arch = _found(r"(x86_64|aarch64|arm64|ppc64le)", platform)
    if "linux" in platform or "ubuntu" in platform:
        return Machine(os="linux", arch=arch, wsl="microsoft" in platform)
    if "windows" in platform:
        return Machine(os="windows", arch=arch)
    return Machine(os="macos", arch=arch) if "macos" in platform or "darwin" in platform else Machine()


def _trusted_for_glibc(platform: str, report: Report) -> str:
    """Return the platform text, or "" if its glibc version can't be trusted.

    Python 3.8 and older may give the glibc that they were built against, such as conda's 2.10 or 2.17.
    """
    return "" if re.match(r"3\.[0-8]\b", report.get("python version", "")) else platform


def _torch_build(report: Report) -> TorchBuild | None:
    cuda = report.get("cuda used to build pytorch", "")
    if re.match(r"[0-9]", report.get("rocm used to build pytorch", "")):
        return TorchBuild("rocm")
    if version := re.match(r"([0-9]{1,2})\.([0-9])", cuda):
        return TorchBuild("cuda", (int(version[1]), int(version[2])))
    return TorchBuild("cpu") if cuda == "None" else None


def _gpus(report: Report) -> tuple[tuple[Gpu, ...], bool]:
    """Return the cards, and whether they are all that there are."""
    together = report.get("gpu models and configuration", "")
    numbered = [value for name, value in report.items() if re.fullmatch(r"gpu [0-9]{1,2}", name)]
    names = [together.replace("GPU 0:", "", 1), *numbered]
    if not (cards := _cards(names)):
        cards = _cards((report.get("accelerator(s)") or report.get("cuda device(s)", "")).split(","))
    if cards:
        return cards, True

    cards = _cards([report.get("gpu type", "")])
    if cards and (gib := _found(r"^([0-9]{1,4}\.[0-9]+) ?GB", report.get("gpu memory", ""))):
        # torch's figure, from which the driver's reserve is already gone
        cards = (cards[0]._replace(total_mib=round(float(gib) * 1024), reserved_mib=0),)
    count = _found(r"^([1-9][0-9]?)$", report.get("gpu number", ""))
    return (cards * min(int(count), _MOST_CARDS), True) if count else (cards, False)


def _cards(names: Sequence[str]) -> tuple[Gpu, ...]:
    """Return the cards with these names, skipping other text such as "Could not collect" or "<fill in>"."""
    cards = []
    for name in (name.partition("(UUID")[0].strip() for name in names):
        if re.match(_AMD_NAME, name):
            cards.append(Gpu(name, vendor="amd"))
        elif re.match(_NVIDIA_NAME, name):
            cards.append(Gpu(name))
    return tuple(cards)
