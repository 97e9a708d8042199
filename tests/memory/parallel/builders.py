from preflight.job.record import Job
from preflight.machine.record import Gpu, Machine
from preflight.memory.estimate import estimate_memory
from preflight.model.architecture.components import count_params
from tests.rules.builders import LLAMA, SHAPE

PARAMS = count_params(SHAPE)
MIB = 2**20


def cards(*free_mib):
    return tuple(Gpu("NVIDIA A100", (8, 0), free + 500, free) for free in free_mib)


def estimate(on=(81000,) * 8, model=LLAMA, packages=None, **job):
    return estimate_memory(Machine(gpus=cards(*on), packages=packages or {}), model, Job(**job))


def bytes_per_param(mib):
    return mib * MIB / PARAMS
