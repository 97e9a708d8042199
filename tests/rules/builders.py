"""Healthy facts, which each test breaks in one way."""

from preflight.base.gaps import Gap
from preflight.check.assess import Assessment, Inputs
from preflight.check.conclude import conclude
from preflight.job.formats.arguments import read_training_arguments
from preflight.job.layer import Request
from preflight.job.record import Job, Origin
from preflight.job.saved import CheckOptions
from preflight.machine.record import Gpu, Machine, TorchBuild
from preflight.matrix.load import load_matrix
from preflight.memory.record import Estimate
from preflight.model.architecture.shape import Shape
from preflight.model.record import Model, Quantization
from preflight.rules.facts import Facts
from preflight.rules.judge import judge

P100 = Gpu("Tesla P100", (6, 0), 16384, 16000)
V100 = Gpu("Tesla V100", (7, 0), 16384, 16000)
T4 = Gpu("Tesla T4", (7, 5), 15360, 15000)
A100 = Gpu("NVIDIA A100", (8, 0), 40960, 40000)
RTX_3060 = Gpu("NVIDIA GeForce RTX 3060", (8, 6), 12288, 12000)
RTX_4090 = Gpu("NVIDIA GeForce RTX 4090", (8, 9), 24564, 24000)
H100 = Gpu("NVIDIA H100", (9, 0), 81559, 81000)
RTX_5090 = Gpu("NVIDIA GeForce RTX 5090", (12, 0), 32607, 32000)

MODERN = {
    "torch": "2.11.0+cu130",
    "transformers": "4.57.6",
    "peft": "0.17.1",
    "accelerate": "1.10.1",
    "bitsandbytes": "0.50.2",
    "sentencepiece": "0.2.0",
    "tiktoken": "0.7.0",
    "scipy": "1.11.4",
    "numpy": "1.26.4",
    "huggingface-hub": "0.36.0",
}
OF_2023 = {"torch": "2.0.1+cu118", "transformers": "4.30.2", "peft": "0.4.0", "accelerate": "0.21.0"}
OF_2023["bitsandbytes"] = "0.41.3"

SHAPE = Shape("llama", layers=32, hidden=4096, heads=32, kv_heads=32, head_dim=128, mlp=11008, vocab=32000)
LLAMA = Model("llama-2-7b", "catalogue", "llama", SHAPE)
FITS = Estimate(7, 1, 4096, 5120, 6144, 6144, "train", "loss", {"weights": 6144}, 500, 524, 7168, 11264, "fits", "fits")


def chatglm(*traits, revision_traits=(), packed=False):
    return Model(
        "chatglm",
        "catalogue",
        "chatglm",
        SHAPE._replace(family="chatglm"),
        quantization=Quantization("vendor", 4) if packed else None,
        custom_code=True,
        traits=frozenset(("chatglm-code", *traits)),
        revision_traits=frozenset(revision_traits),
    )


CHATGLM1 = chatglm("chatglm1-code")
CHATGLM2 = chatglm("chatglm2-code", "nested-head", "labels-not-moved", "calls-sdpa")
CHATGLM3 = chatglm("chatglm3-code", "nested-head", "labels-not-moved", "calls-sdpa")
GLM4 = chatglm("glm4-code", "nested-head", "labels-not-moved", "tokenizer-needs-4.34")


def machine(packages=None, gpu=A100, **fields):
    """`packages` is merged over a known-good set; None removes one."""
    merged = {name: version for name, version in {**MODERN, **(packages or {})}.items() if version}
    tag = merged.get("torch", "").partition("+")[2]
    build = {"": None, "cpu": TorchBuild("cpu"), "rocm6.2": TorchBuild("rocm")}.get(tag, "cuda")
    if build == "cuda":
        build = TorchBuild("cuda", (int(tag[2:-1]), int(tag[-1])))
    healthy = Machine(os="linux", python="3.11.7", glibc="2.35", driver="580.65.06", gpus=(gpu,), torch_build=build)
    return healthy._replace(packages=merged, packages_complete=True)._replace(**fields)


def job(**given):
    """What is given counts as a flag, and the rest as assumed."""
    made = Job(**given, origins={name: Origin("flag") for name in given})
    arguments = made.trainer_spec.adjust_arguments(made.train_args, read_training_arguments(made.train_args))
    return made._replace(arguments=arguments)


def facts(on=None, model=LLAMA, estimate=FITS, **given):
    return Facts(on or machine(), model, job(**given), estimate if model else None, load_matrix())


def report_on(facts, ignore=()):
    inputs = Inputs(Request({}), facts.machine, facts.model, facts.matrix, CheckOptions(ignore=ignore))
    estimate_is_missing = facts.model and not facts.estimate and Gap("memory", "there is no estimate")
    return conclude(Assessment(inputs, facts, judge(facts, ignore), estimate_is_missing or None))


def found(*args, **kwargs):
    """The findings by id."""
    return {finding.id: finding for finding in judge(facts(*args, **kwargs)).findings}


def severities(*args, **kwargs):
    return {name: finding.severity for name, finding in found(*args, **kwargs).items()}


def skipped(*args, **kwargs):
    return {skip.id: skip.reason for skip in judge(facts(*args, **kwargs)).skipped}
