"""A script's constants reach TRL's rules, and what it may compute or change doesn't."""

import pytest

from tests.trainers.trl.conftest import MODEL, lines_of, refusals

START = f"""
import helpers
from datasets import load_dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, TrainingArguments
from trl import DPOTrainer, GRPOConfig, GRPOTrainer, ModelConfig, RewardTrainer, SFTConfig, SFTTrainer, TrlParser
from trl import clone_chat_template
NAME = "{MODEL}"
def short(completions): ...
"""
ALPACA = 'rows = load_dataset("json", data_files="rows.jsonl")["train"]\n'
LOADED = "model = AutoModelForCausalLM.from_pretrained(NAME)\n"
UNSLOTH = "from unsloth import FastModel\nmodel, _ = FastModel.from_pretrained(NAME, full_finetuning=True)\n"
STREAM = 'rows = load_dataset("a/b", split="train", streaming=True).map(short)\n'
THREE = "args = GRPOConfig(num_generations=3)\n"
GRPO = "GRPOTrainer(NAME, reward_funcs=short, args=args).train()"
SFT = "SFTTrainer(NAME, train_dataset=rows).train()"
PARSED = "args, model = TrlParser((GRPOConfig, ModelConfig)).parse_args_and_config()\n"


def check(jobs, text, words="", files=None, **how):
    files = {"train.py": START + text, "rows.jsonl": lines_of("alpaca"), **(files or {})}
    return jobs.check(f"python train.py {words}", files=files, **how)


@pytest.mark.parametrize(
    ("text", "how", "words"),
    [
        (THREE + GRPO, {}, "`gradient_accumulation_steps=3` in train.py"),
        (PARSED + GRPO, {"words": "--num_generations 3"}, "not divisible"),
        (PARSED + GRPO, {"words": "--config a.yaml", "files": {"a.yaml": "num_generations: 3"}}, "in a.yaml"),
        (THREE + "class Mine(GRPOTrainer): ...\nMine(NAME, args=args).train()", {}, "not divisible"),
        ("args = GRPOConfig(num_generations=16, gradient_accumulation_steps=2)\n" + GRPO, {"trl": "0.16.0"}, "of 8"),
        ("args = GRPOConfig(reward_weights=[1, 2])\n" + GRPO, {}, "one weight for each reward"),
        ("import unsloth\nargs = GRPOConfig(num_generations=1)\n" + GRPO, {}, "at least 2"),
        (UNSLOTH + "GRPOTrainer(model, short, GRPOConfig(num_generations=1)).train()", {}, "at least 2"),
        ("GRPOTrainer(NAME).train()", {}, "gets no reward"),
        (ALPACA + SFT, {}, "columns instruction, output"),
        ('rows = load_dataset("someone/rows")\n' + SFT, {}, 'split="train"'),
        (STREAM + SFT, {}, "needs max_steps"),
        ('SFTTrainer(NAME, args=SFTConfig(eval_strategy="epoch")).train()', {}, "no eval_dataset"),
        ("SFTTrainer(NAME, tokenizer=None).train()", {}, "processing_class"),
        ("SFTTrainer(NAME, max_seq_length=512).train()", {}, "Move it to SFTConfig"),
        ("from trl import ORPOTrainer\nORPOTrainer(NAME).train()", {}, "trl.experimental.orpo"),
        ('DPOTrainer(NAME, args=TrainingArguments("out")).train()', {}, "Use DPOConfig"),
        ('RewardTrainer(NAME, peft_config=LoraConfig(task_type="CAUSAL_LM")).train()', {}, "SEQ_CLS"),
        (LOADED + "SFTTrainer(get_peft_model(model, LoraConfig()), peft_config=LoraConfig()).train()", {}, "already"),
        (LOADED + "SFTTrainer(model).train()", {"cards": 2}, "DataParallel"),
    ],
)
def test_constants_are_judged(jobs, text, how, words):
    (refusal,) = refusals(check(jobs, text, **how))
    assert words in refusal


@pytest.mark.parametrize(
    ("text", "how"),
    [
        ("args = GRPOConfig(num_generations=helpers.count())\n" + GRPO, {}),
        ("args = GRPOConfig(num_generations=3, **helpers.more())\n" + GRPO, {}),
        ("args = GRPOConfig()\nargs.num_generations = 3\n" + GRPO, {}),
        (THREE + "args = helpers.another(args)\n" + GRPO, {}),
        ("import unsloth\n" + THREE + GRPO, {}),
        (PARSED + GRPO, {"words": "--num_generations 3 $NOBODY_SET"}),
        ("GRPOTrainer(NAME, short).train()", {}),
        (UNSLOTH + THREE + "GRPOTrainer(model, short, args, tokenizer=None).train()", {}),
        (UNSLOTH + STREAM + "SFTTrainer(model, train_dataset=rows, args=SFTConfig(max_steps=9)).train()", {}),
        ('helpers.table().to_json("rows.jsonl")\n' + ALPACA + SFT, {}),
        (ALPACA + "rows = rows.map(short)\n" + SFT, {}),
        (ALPACA + "rows.set_transform(short)\n" + SFT, {}),
        (ALPACA + "helpers.prepare(rows)\n" + SFT, {}),
        (ALPACA + "if helpers.asks():\n    rows = rows.map(short)\n" + SFT, {}),
        (ALPACA + "SFTTrainer(NAME, train_dataset=rows, formatting_func=short).train()", {}),
        (
            ALPACA + 'SFTTrainer(NAME, train_dataset=rows.map(short), args=SFTConfig(dataset_text_field="a")).train()',
            {},
        ),
        (ALPACA + "class Mine(SFTTrainer): ...\nMine(NAME, train_dataset=rows, tokenizer=None).train()", {}),
        ("SFTTrainer(NAME, tokenizer=None).train()", {"trl": "0.15.2"}),
        ("from trl import ORPOTrainer\nORPOTrainer(NAME).train()", {"trl": "0.28.0"}),
        ('SFTTrainer(NAME, args=TrainingArguments("out")).train()', {}),
        ("SFTTrainer(NAME).train()", {"cards": 2}),
        ('SFTTrainer(AutoModelForCausalLM.from_pretrained(NAME, device_map="auto")).train()', {"cards": 2}),
    ],
)
def test_what_a_script_may_change_is_not_judged(jobs, text, how):
    report = check(jobs, text, **how)
    assert refusals(report) == []
    assert ("data-missing-column", "error") not in [(finding.id, finding.severity) for finding in report.findings]


def test_the_class_tells_the_task_whatever_the_keys_suggest(jobs):
    text = "from trl.experimental.orpo import ORPOConfig, ORPOTrainer\nORPOTrainer(NAME, ORPOConfig(beta=0.1)).train()"
    assert check(jobs, text).job.objective == "orpo"


@pytest.mark.parametrize(("trl", "dtype"), [("0.24.0", "bf16"), ("1.20.0", "fp32")])
def test_model_config_has_the_dtype_of_its_release(jobs, trl, dtype):
    text = PARSED + "SFTTrainer(AutoModelForCausalLM.from_pretrained(NAME, dtype=model.dtype)).train()"
    job = check(jobs, text, trl=trl).job
    assert (job.dtype, job.is_assumed("dtype")) == (dtype, False)


def test_a_model_is_followed_through_a_new_template(jobs):
    job = check(jobs, LOADED + 'model, _, _ = clone_chat_template(model, None, "a/b")\nSFTTrainer(model).train()').job
    assert (job.method, job.is_assumed("method"), job.resizes_embedding) == ("full", False, True)


def test_a_parsed_config_sets_its_variables(jobs):
    files = {"a.yaml": "num_generations: 2\nenv: {CUDA_VISIBLE_DEVICES: '1'}"}
    assert check(jobs, PARSED + GRPO, "--config a.yaml", files, cards=2).machine.env["CUDA_VISIBLE_DEVICES"] == "1"


def test_no_secret_or_host_of_a_script_reaches_the_report(jobs):
    text = 'args = GRPOConfig(vllm_server_host="box-17", model_init_kwargs={"token": "hunter2hunter2"})\n' + GRPO
    shown = str(check(jobs, text).to_dict())
    assert "box-17" not in shown and "hunter2" not in shown
