"""Runs as a rank, with a fault: faulty_rank.py FOLDER FAULT RANK [ARGUMENTS]. Each rank's status goes to FOLDER."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch.distributed as dist

from preflight.check.gather import Where, gather
from preflight.cli import main
from preflight.cluster import rank as protocol

folder, fault, faulty_rank, *arguments = sys.argv[1:]
rank = os.environ.get("RANK") or os.environ["SLURM_PROCID"]
world_size = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])
real_all_reduce, real_exit = dist.all_reduce, os._exit


def hang(*_, **__):
    threading.Event().wait()


def freeze(*_, **__):
    os.kill(os.getpid(), signal.SIGSTOP)


def add_too_much(tensor, **options):
    return real_all_reduce(tensor.add_(1), **options)


def fail(*_, **__):
    raise RuntimeError("Connection closed by peer [127.0.0.1]:4242 on " + os.uname().nodename)


def record_status(status):
    with Path(folder, f"status-{rank}").open("a") as file:
        file.write(str(status))
    real_exit(status)


FAULTS = {
    "check-hangs": (protocol, "check_rank", hang),
    "frozen-in-check": (protocol, "check_rank", freeze),
    "frozen-in-sum": (dist, "all_reduce", freeze),
    "wrong-sum": (dist, "all_reduce", add_too_much),
    "sum-fails": (dist, "all_reduce", fail),
}
if rank == faulty_rank:
    setattr(*FAULTS[fault])
os._exit = record_status

# So that a short timeout measures the fault, and not the imports of a busy machine.
gather({}, (), Where())
Path(folder, f"ready-{rank}").touch()
while len(list(Path(folder).glob("ready-*"))) < world_size:
    time.sleep(0.05)
main(["cluster", *arguments])
