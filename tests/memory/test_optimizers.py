import pytest

from preflight.machine.record import Machine
from preflight.memory.behaviour import behaviour_of
from preflight.memory.optimizers import optimizer_memory
from preflight.memory.parameters import Trainable

NEWEST = behaviour_of(Machine())
WEIGHT = Trainable(512, 256, "fp32")


@pytest.mark.parametrize(
    ("name", "class_name"), [("adamw_torch", "AdamW"), ("sgd", "SGD"), ("adagrad", "Adagrad"), ("rmsprop", "RMSprop")]
)
def test_the_state_is_torchs_own(name, class_name):
    torch = pytest.importorskip("torch")
    weight = torch.ones(WEIGHT.rows, WEIGHT.cols, requires_grad=True)
    weight.grad = torch.ones_like(weight)
    optimizer = getattr(torch.optim, class_name)([weight], lr=0.1)
    optimizer.step()
    tensors = [each for key, each in optimizer.state[weight].items() if key != "step" and each is not None]
    assert optimizer_memory(name, [WEIGHT], NEWEST).state == sum(4 * each.numel() for each in tensors)


def test_a_paged_optimizer_keeps_large_state_outside_torchs_count():
    memory = optimizer_memory("paged_adamw_32bit", [WEIGHT, Trainable(8, 8, "fp32")], NEWEST)
    assert (memory.paged, memory.state) == (2 * WEIGHT.size, 2 * 8 * 8 * 4)


def test_a_weight_without_a_gradient_has_no_state():
    assert optimizer_memory("adamw_torch", [WEIGHT._replace(unused=True)], NEWEST).state == 0


def test_an_unknown_optimizer_is_not_guessed():
    assert optimizer_memory("galore_adamw", [WEIGHT], NEWEST) is None


@pytest.mark.parametrize(("name", "bits"), [("adamw_torch_8bit", 8), ("adamw_torch_4bit", 4)])
def test_torchao_codes_only_large_tensors_of_whole_blocks(name, bits):
    assert optimizer_memory(name, [WEIGHT], NEWEST).state == 2 * (WEIGHT.numel * bits // 8 + WEIGHT.numel // 64)
    for plain in (Trainable(8, 256, "bf16"), Trainable(4097, 1, "bf16")):
        assert optimizer_memory(name, [plain], NEWEST).state == 2 * plain.size
