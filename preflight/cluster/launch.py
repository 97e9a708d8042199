"""This process's place in the job, from the variables that its launcher sets."""

from __future__ import annotations

from typing import Mapping, NamedTuple

from preflight.base.errors import InputError

_DEFAULT_PORT = 29500  # torch's own
_HIGHEST_PORT = 65535
_NO_LAUNCHER = (
    "cluster runs under a launcher, as the job does: torchrun --nnodes N --nproc-per-node N ... -m preflight cluster "
    "(or srun, or accelerate launch --multi_gpu -m)"
)


class Launch(NamedTuple):
    rank: int
    world_size: int
    local_rank: int
    local_size: int | None
    node: int | None
    address: str
    port: int
    rank_0_hosts_store: bool  # torchrun's agent usually does
    restarts: int


def read_launch(env: Mapping[str, str]) -> Launch:
    """Return this process's place in the job.

    torchrun's variables come first: srun often starts one torchrun on each node.
    """
    if env.get("RANK"):
        rank, world_size = _required(env, "RANK"), _required(env, "WORLD_SIZE")
        local_rank, local_size = _number(env, "LOCAL_RANK"), _number(env, "LOCAL_WORLD_SIZE")
        node = _number(env, "GROUP_RANK")
    elif env.get("SLURM_PROCID"):
        rank = _required(env, "SLURM_PROCID")
        world_size = _number(env, "SLURM_STEP_NUM_TASKS") or _required(env, "SLURM_NTASKS")
        local_rank, node = _number(env, "SLURM_LOCALID"), _number(env, "SLURM_NODEID")
        local_size = _slurm_tasks_on(node, env.get("SLURM_STEP_TASKS_PER_NODE", ""))
    else:
        raise InputError(_NO_LAUNCHER)
    if rank >= world_size:
        raise InputError(f"the launcher gives rank {rank} in a job of {world_size} processes; ranks count from 0")

    address = env.get("MASTER_ADDR", "").strip()
    if not address:
        raise InputError("MASTER_ADDR is not set; export it as the name or address of the node that runs rank 0")
    port = _number(env, "MASTER_PORT") or _DEFAULT_PORT
    if port > _HIGHEST_PORT:
        raise InputError(f"MASTER_PORT must be at most {_HIGHEST_PORT}, not {port}")
    return Launch(
        rank=rank,
        world_size=world_size,
        local_rank=local_rank or 0,
        local_size=local_size,
        node=node,
        address=address,
        port=port,
        rank_0_hosts_store=env.get("TORCHELASTIC_USE_AGENT_STORE") != "True",
        restarts=_number(env, "TORCHELASTIC_RESTART_COUNT") or 0,
    )


def _slurm_tasks_on(node: int | None, layout: str) -> int | None:
    """Return the number of tasks on this node.

    Slurm writes 8 tasks on each of three nodes and 4 on the last as `8(x3),4`.
    """
    if node is None:
        return None
    for run in layout.split(","):
        tasks, _, repeats = run.rstrip(")").partition("(x")
        if not (tasks + repeats).isdecimal():
            return None
        node -= int(repeats or 1)
        if node < 0:
            return int(tasks)
    return None


def _number(env: Mapping[str, str], name: str) -> int | None:
    text = env.get(name, "").strip()
    if text and not text.isdecimal():
        raise InputError(f"{name} must be a whole number, not {text!r}")
    return int(text) if text else None


def _required(env: Mapping[str, str], name: str) -> int:
    number = _number(env, name)
    if number is None:
        raise InputError(f"{name} is not set, though the launcher gave this process a rank")
    return number
