"""What a trainer's own program does before it trains, which its spec's `start_up` module knows."""

from __future__ import annotations

import os
from importlib import import_module

from preflight.job.command.record import Launch
from preflight.job.command.shell import UNKNOWN
from preflight.job.layer import Request
from preflight.machine.record import Machine
from preflight.trainers import trainer_named

_COUNTS = ("nnodes", "nproc_per_node", "nproc", "num_gpus", "num_nodes", "num_processes", "num_machines", "config_file")


def as_started(launch: Launch, machine: Machine) -> Launch:
    """Return the launch with the variables and the launcher's options that the trainer's command takes from a file."""
    module = launch.trainer and trainer_named(launch.trainer).start_up
    started: Launch = import_module(module).started(launch, machine) if module else launch
    return started


def variables_of_config(request: Request, launch: Launch, machine: Machine) -> dict[str, str]:
    """Return the variables that the trainer's parser sets, where a script has it read the config."""
    is_parsed = request.invocation.call and request.invocation.file != os.path.basename(launch.script)
    module = is_parsed and trainer_named(request.layer["trainer"].value).start_up
    return dict(import_module(module).started(launch._replace(variables={}), machine).variables) if module else {}


def as_completed(request: Request, launch: Launch, machine: Machine) -> Request:
    """Return the request with what depends on the trainer's program, and on the files that it opens."""
    if not (launch.trainer or request.invocation.call):
        return request
    if not _has_known_ranks(launch):
        request = request._replace(invocation=request.invocation._replace(has_known_ranks=False))
    module = trainer_named(request.layer["trainer"].value).start_up
    completed: Request = import_module(module).completed(request, launch, machine) if module else request
    return completed


def _has_known_ranks(launch: Launch) -> bool:
    """Return whether the command itself tells how many processes there are, over all machines."""
    if "srun" in launch.prefixes and not (launch.launcher and launch.options.keys() & set(_COUNTS)):
        return False
    is_elastic = ":" in launch.options.get("nnodes", "")
    is_unknown = any(
        UNKNOWN in name or (name in _COUNTS and UNKNOWN in value) for name, value in launch.options.items()
    )
    return not (is_elastic or is_unknown or launch.options.keys() & {"hostfile", "H"})
