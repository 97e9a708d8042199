"""Judging a call of `Trainer.train`, from the live model, adapters, arguments and dataset."""

from __future__ import annotations

import os
from typing import Any, Iterator, Mapping

from preflight.check.conclude import conclude
from preflight.check.environment import Criteria
from preflight.check.gather import Where, gather_machine
from preflight.hook.arguments import has_own_optimizer, read_trainer, trainer_and_task
from preflight.hook.batches import Batches, has_own_steps, read_batches
from preflight.hook.cards import on_cards, on_cpu
from preflight.hook.dataset import is_empty
from preflight.hook.network import Network, bytes_by_card
from preflight.hook.values import decided, dtype_name
from preflight.job.layer import Request
from preflight.job.live import Live
from preflight.job.locations import with_disks
from preflight.machine.record import Machine
from preflight.report.record import Report
from preflight.rules.gpus import NO_USABLE_GPU
from preflight.rules.live import settled_ids
from preflight.tasks import task_named


def check_training(trainer: Any, loads: Mapping[Any, Report], criteria: Criteria, *, resumes: bool) -> Report:
    network = Network(trainer.model, loads)
    batches = read_batches(trainer, network)
    request = read_trainer(trainer, network, resumes=resumes)
    model = network.record()
    model = model and model._replace(tokenizer=batches.tokenizer)
    name = decided(model=("from_pretrained", model and model.name))
    request = request.overridden_by(Request({**network.settings(), **batches.settings, **name}))
    machine = with_disks(gather_machine(Where()), request, os.environ)

    excluded = settled_ids(criteria.matrix)
    if has_own_steps(trainer):
        excluded.add("labels-on-other-gpu")
    if trainer.args.device.type == "cuda":
        machine = _on_its_cards(machine, trainer, network)
    elif _asks_for_cpu(trainer.args):
        machine = on_cpu(machine)
        excluded.update(NO_USABLE_GPU)
    live = _live(trainer, network, request, batches, resumes=resumes)
    return conclude(criteria.assess(request, machine, model, excluded=excluded, data=batches.data, live=live))


def _asks_for_cpu(args: Any) -> bool:
    by_launcher = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")
    return by_launcher or any(vars(args).get(key) for key in ("use_cpu", "no_cuda"))


def _on_its_cards(machine: Machine, trainer: Any, network: Network) -> Machine:
    """Return the machine with only the cards that the job uses.

    A rank assumes that the others' cards are like its own, since each judges for itself.
    """
    args = trainer.args
    indices = network.mapped_cards()
    if args.world_size > 1:
        indices = [args.device.index or 0] * args.world_size
    elif len(indices) < 2:
        indices = list(range(args.n_gpu)) if args.n_gpu > 1 else indices or [args.device.index or 0]
    return on_cards(machine, indices, bytes_by_card(_tensors_of_the_job(trainer, network)))


def _tensors_of_the_job(trainer: Any, network: Network) -> Iterator[Any]:
    """Yield the job's tensors that the estimate counts too. An earlier `train()` leaves its optimizer's state."""
    has_reference = task_named(trainer_and_task(trainer)[1]).has_reference
    for model in (network.whole, getattr(trainer, "ref_model", None) if has_reference else None):
        if model is not None:
            yield from model.buffers()
            for weight in model.parameters():
                yield from (weight, weight.grad, getattr(getattr(weight, "quant_state", None), "absmax", None))
    for state in getattr(trainer.optimizer, "state", {}).values():
        yield from state.values() if isinstance(state, dict) else ()


def _live(trainer: Any, network: Network, request: Request, batches: Batches, *, resumes: bool) -> Live:
    is_stock = not has_own_steps(trainer)
    halves = {name: dtype_name(weight.dtype) for name, weight in network.trainable.items()}
    halves = {name: dtype for name, dtype in halves.items() if dtype in ("fp16", "bf16")}
    scaler = getattr(trainer, "scaler", None) or getattr(getattr(trainer, "accelerator", None), "scaler", None)
    first = next(iter(halves), "")
    return Live(
        quantized_layers=len(network.quantized),
        half_tensors=len(halves),
        first_half_tensor=first,
        half_dtype=halves.get(first) or "",
        has_scaler=scaler is not None and scaler.is_enabled(),
        clips_gradients=bool(request.arguments.max_grad_norm),
        # Resuming makes an adapter with a name of its own trainable.
        is_frozen=is_stock and not (network.trainable or resumes or has_own_optimizer(trainer)),
        has_no_rows=is_stock and is_empty(trainer.train_dataset),
        collation=batches.collation,
    )
