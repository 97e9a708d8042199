"""The peaks of the ways to log-probabilities, and what encoders save, against torch's own on the CPU."""

from itertools import accumulate

import pytest

from preflight.job.record import Job
from preflight.machine.record import Machine
from preflight.memory.module_group import whole_model
from preflight.memory.network.context import Context
from preflight.memory.objectives import log_probabilities
from preflight.memory.objectives.scores import scores_of
from preflight.memory.resolved_job import resolve_choices
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import Tape, backward, record
from preflight.memory.trace.ledger import Ledger
from preflight.model.architecture.config import read_shape
from preflight.model.record import Model
from tests.model.real import build, config_of

torch = pytest.importorskip("torch")

LENGTH, VOCAB = 64, 2048


def context_of(config, rows, **settings):
    shape = read_shape(config)
    job = Job(seq_len=LENGTH, dtype="fp32", mixed_precision="no", gradient_checkpointing=False, **settings)
    resolved = resolve_choices(Machine(packages={"trl": "1.9.0"}), Model("tiny", shape=shape), shape, job, None)
    return Context(resolved, rows, training=True)


def picked(values):
    return values.gather(-1, torch.zeros(*values.shape[:-1], 1, dtype=torch.long)).sum()


def by_row(logits):
    return picked(logits) - torch.stack([row.logsumexp(-1) for row in logits]).sum()


WAYS = {
    "plain": (log_probabilities.plain_log_softmax, lambda logits: picked(logits.log_softmax(-1))),
    "selective": (log_probabilities.selective_log_softmax, by_row),
}


@pytest.mark.parametrize("rows", [1, 2, 8])
@pytest.mark.parametrize("way", WAYS)
def test_log_probabilities_have_the_same_peak(way, rows):
    """In fp32 only: on the CPU, a 16-bit backward takes more than on a GPU."""
    traced, real = WAYS[way]
    context = context_of({**config_of("llama"), "vocab_size": VOCAB}, rows)
    tape = Tape(Ledger(), None)
    source = tape.empty(1, "fp32")
    record(source, [], leaf=True)
    loss = traced(context, log_probabilities.shifted(context, ops.resize(source, rows * LENGTH * VOCAB)))
    backward(tape, loss.node, [tape.block(4)])

    source = torch.ones(1, requires_grad=True)
    with torch.profiler.profile(profile_memory=True) as profile:
        real(source.expand(rows, LENGTH, VOCAB).clone()[:, :-1]).backward()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    peak = max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))
    assert tape.ledger.peak.size == pytest.approx(peak, rel=0.02)


@pytest.mark.parametrize("case", ["bert", "roberta", "deberta-v2", "modernbert"])
def test_an_encoder_saves_the_same_bytes(case):
    """Dropout is off, since its mask is wider on the CPU."""
    config = {**config_of(case), "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    context = context_of(config, 4, objective="classification", method="full", attn="eager")
    tape = Tape(Ledger(), None)
    _scores = scores_of(context, tape, whole_model(context.shape))

    model, saved = build(config, "cpu").train(), {}
    model.config._attn_implementation = "eager"
    weights = {weight.data_ptr() for weight in model.parameters()}

    def keep(tensor):
        if tensor.untyped_storage().data_ptr() not in weights:
            saved[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    tokens = torch.full((4, LENGTH), 5)
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model(tokens, attention_mask=torch.ones_like(tokens))
    assert tape.ledger.size == pytest.approx(sum(each.untyped_storage().nbytes() for each in saved.values()), rel=0.03)
