"""Whether there is a driver, and a GPU that the job can see."""

from __future__ import annotations

from typing import Iterator

from preflight.base.findings import Finding, Skip
from preflight.job.wording import describe_changes
from preflight.machine.record import GPU_COUNT_UNKNOWN
from preflight.machine.visible import VARIABLE, order_is_uncertain
from preflight.rules.facts import Facts
from preflight.rules.registry import rule

NVML_SOURCES = ("https://github.com/NVIDIA/go-nvml",)
DRIVER_FAULTS = ("no-driver", "driver-mismatch", "gpu-permission")
NO_USABLE_GPU = (*DRIVER_FAULTS, "gpus-hidden", "mig-without-instance")
PLAN_INSTEAD = 'To plan for a card, add --assume-gpu "RTX 4090".'


def is_real_machine(facts: Facts) -> bool:
    return not facts.machine.gpu_assumed


def has_nvidia_card(facts: Facts) -> bool:
    """Whether GPU rules concern this machine: it has such a card, or may have one."""
    machine = facts.machine
    if machine.gpus is None:
        return machine.os != "macos"
    return machine.nvml_fault is not None or any(gpu.vendor == "nvidia" for gpu in machine.gpus)


@rule(
    *DRIVER_FAULTS,
    title="The NVIDIA driver answers",
    applies=lambda f: is_real_machine(f) and has_nvidia_card(f),
    tags=("gpu",),
)
def driver(facts: Facts) -> Iterator[Finding | Skip]:
    """The driver is missing, was upgraded without a reboot, or may not be used by this user."""
    machine = facts.machine
    if machine.nvml_fault == "version-mismatch":
        message = (
            "The NVIDIA driver's library and its loaded kernel module differ, as after an upgrade. CUDA can't start."
        )
        yield Finding("driver-mismatch", "error", message, "sudo reboot", NVML_SOURCES)
    elif machine.nvml_fault == "no-permission":
        message = "This user may not open the NVIDIA devices, so CUDA can't start."
        fix = "Get read and write access to /dev/nvidia*; ls -l /dev/nvidia* shows the group that has it."
        yield Finding("gpu-permission", "error", message, fix, NVML_SOURCES)
    elif machine.nvml_fault is not None:
        yield _no_driver(facts)
    elif machine.driver is None:
        yield Skip("no-driver", "nothing is known of the driver")


def _no_driver(facts: Facts) -> Finding:
    machine = facts.machine
    state = "was not found" if machine.nvml_fault == "no-library" else "is installed but not running"
    if machine.container:
        fix = "Start the container with its GPUs: docker run --gpus all ..."
    elif machine.wsl:
        fix = "Install the NVIDIA driver in Windows, not inside WSL, then run: wsl --shutdown"
    elif machine.nvml_fault == "driver-not-loaded" and machine.os == "linux":
        fix = "sudo modprobe nvidia"
    else:
        fix = "Install the driver from https://www.nvidia.com/drivers and reboot."
    message = f"There is an NVIDIA card, but its driver {state}, so torch would see no GPU."
    return Finding("no-driver", "error", message, fix, NVML_SOURCES)


@rule(
    "no-gpu",
    "unsupported-gpu",
    "gpus-hidden",
    "mig-without-instance",
    title="An NVIDIA GPU is visible",
    applies=is_real_machine,
    blocked_by=DRIVER_FAULTS,
    tags=("gpu",),
)
def visible_gpu(facts: Facts) -> Iterator[Finding | Skip]:
    """No NVIDIA card is there for the job to use.

    Small jobs do train on a CPU, and AMD and Apple GPUs are not judged, so those give the verdict `unknown`. So does
    an empty `CUDA_VISIBLE_DEVICES`, or `-1`, which asks for the CPU. Any other value that hides every card is an error.
    """
    machine, visible = facts.machine, facts.setup.visible
    if visible is None:
        yield Skip("no-gpu", "the GPUs are unknown" if machine.gpus is None else f"{VARIABLE} names unknown cards")
        return
    if visible:
        return
    cards = [gpu for gpu in machine.gpus or () if gpu.vendor == "nvidia"]
    if cards and all(card.mig_instances == () for card in cards):
        message = "The GPU is in MIG mode and has no instance, so CUDA sees no device."
        fix = "Ask the machine's administrator to create a MIG instance or to turn MIG off."
        yield Finding("mig-without-instance", "error", message, fix, NVML_SOURCES)
    elif cards:
        yield _hidden(facts, len(cards))
    elif machine.gpus:
        other = machine.gpus[0]
        name = other.name or f"{other.vendor.upper()} GPU"
        yield Finding("unsupported-gpu", "info", f"Found {name}; only NVIDIA GPUs are judged.", PLAN_INSTEAD)
        yield Skip("unsupported-gpu", f"the driver, kernels and memory of {name} are not checked")
    else:
        yield Finding("no-gpu", "warning", "No NVIDIA GPU was found. Only small jobs train without one.", PLAN_INSTEAD)


def _hidden(facts: Facts, cards: int) -> Finding:
    setting = facts.machine.env.get(VARIABLE, "")
    which = "the only GPU" if cards == 1 else f"all {cards} GPUs"
    message = f"{VARIABLE}={setting!r} hides {which}, so the job would run on the CPU."
    fix = f"$env:{VARIABLE}=0" if facts.machine.os == "windows" else f"export {VARIABLE}=0"
    return Finding("gpus-hidden", "warning" if setting.strip() in ("", "-1") else "error", message, fix)


@rule(
    "too-few-gpus",
    "several-gpus",
    "mixed-gpus",
    title="The job's GPUs are there",
    applies=lambda facts: bool(facts.setup.visible),
    blocked_by=DRIVER_FAULTS,
    tags=("gpu",),
)
def gpu_count(facts: Facts) -> Iterator[Finding | Skip]:
    """The job asks for more GPUs than are visible, or says nothing where several are.

    With nothing said, the first card is judged. Among unlike cards, CUDA's first may not be nvidia-smi's first.
    """
    job, visible = facts.job, facts.setup.visible or ()
    if job.gpus > len(visible) and any(skip.id == GPU_COUNT_UNKNOWN for skip in facts.machine.skipped):
        yield Skip("too-few-gpus", "the number of GPUs is unknown")
    elif job.gpus > len(visible) and is_real_machine(facts):
        yield _too_few(facts, len(visible))
    elif len(visible) > 1 and job.is_assumed("gpus") and job.gpus == 1 and job.trains:
        message = f"{len(visible)} GPUs are visible and the first was judged. A plain Trainer would use DataParallel."
        yield Finding(
            "several-gpus", "info", message, f"Set {VARIABLE}=0 to train on one, or pass --gpus {len(visible)}."
        )
    if order_is_uncertain(facts.machine):
        message = "The GPUs differ, and CUDA may number them in another order than the one judged here."
        yield Finding("mixed-gpus", "info", message, "Set CUDA_DEVICE_ORDER=PCI_BUS_ID for the job.")


def _too_few(facts: Facts, visible: int) -> Finding:
    job, machine = facts.job, facts.machine
    message = f"The job asks for {job.gpus} GPUs, and {visible} {'is' if visible == 1 else 'are'} visible."
    is_in_file = not job.is_assumed("gpus") and job.origins["gpus"].kind == "file"
    change = describe_changes(job, {"gpus": visible}) if is_in_file else f"--gpus {visible}"
    fix = f"Run on {visible} ({change})."
    if VARIABLE in machine.env and len(machine.gpus or ()) > visible:
        fix = f"List more cards in {VARIABLE}, or run on {visible} ({change})."
    return Finding("too-few-gpus", "warning" if job.is_assumed("gpus") else "error", message, fix)


@rule(
    "mig-instance",
    "unified-memory",
    "memory-spills-to-ram",
    title="The GPU's memory is its own",
    applies=lambda facts: is_real_machine(facts) and bool(facts.setup.gpus),
    blocked_by=DRIVER_FAULTS,
    tags=("gpu",),
)
def shared_memory(facts: Facts) -> Iterator[Finding]:
    """Notes on GPUs whose memory is not a whole card's: a MIG instance, unified memory, and Windows or WSL.

    The last is noted only where memory is short: there the driver can spill into RAM, and the job crawls.
    """
    machine, gpu = facts.machine, facts.setup.gpus[0]
    if any(gpu in (card.mig_instances or ()) for card in machine.gpus or ()):
        message = "The GPU is split by MIG. A process gets one instance, and only that instance's memory was counted."
        yield Finding("mig-instance", "info", message, sources=NVML_SOURCES)
    if gpu.unified_memory:
        message = f"{gpu.name or 'The GPU'} shares the system's RAM, so every other program takes from its memory."
        yield Finding("unified-memory", "info", message, sources=("https://github.com/Syllo/nvtop/issues/411",))
    if (machine.wsl or machine.os == "windows") and facts.estimate and facts.estimate.fit in ("tight", "no"):
        message = (
            "On Windows and WSL the driver may spill into RAM when the GPU is full: no error, but far slower steps."
        )
        yield Finding("memory-spills-to-ram", "info", message)
