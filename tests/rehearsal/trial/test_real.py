"""Real commands, with the installed libraries, on the CPU."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.job.reading import write_files
from tests.rehearsal.trial.hub import hub_of
from tests.rehearsal.trial.tiny import rows, write_model
from tests.rehearsal.trial.trying import contents, errors, finished, start, tried
from tests.report.schema import SCHEMA

for library in ("torch", "transformers", "peft", "trl", "datasets"):
    pytest.importorskip(library)

SCRIPT = """
import sys, torch
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling
from transformers import Trainer, TrainingArguments
tokenizer = AutoTokenizer.from_pretrained("{name}")
model = AutoModelForCausalLM.from_pretrained("{name}")
data = load_dataset("json", data_files="data/train.jsonl", split="train", trust_remote_code=False)
data = data.select(range(900))
data = data.map(lambda row: tokenizer(row["text"]), remove_columns=["text"]).train_test_split(test_size=400, seed=0)
collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
arguments = TrainingArguments("out", per_device_train_batch_size=2, use_cpu=True, logging_steps=1, {arguments})
{before}
trainer = Trainer(model, arguments, collator, data["train"], data["test"])
trainer.train({resume})
{after}
"""
OVERWRITES = """
model.save_pretrained("out/checkpoint-3")
tokenizer.save_pretrained("model")
torch.save({}, "out/checkpoint-2/optimizer.pt")
"""
LOOP = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.utils.data.DataLoader(data["train"], batch_size=2, collate_fn=collator):
    (model(**batch).loss * {}).backward()
    optimizer.step()
raise SystemExit("the loop was left to run")
"""
TRL = "trl sft --model_name_or_path model --dataset_name data --output_dir out --per_device_train_batch_size 2"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from trl import SFTTrainer  # noqa: F401 - a trial can't write bytecode, so it is compiled here

    folder = tmp_path_factory.mktemp("model")
    write_model(folder)
    return folder


@pytest.fixture
def job(tmp_path, model):
    shutil.copytree(model, tmp_path / "model")
    write_files(tmp_path, {"data/train.jsonl": rows(1000)})
    return tmp_path


def script(job, name="model", arguments="", before="", resume="", after=""):
    (job / "train.py").write_text(SCRIPT.format(**locals()))
    return "python", "train.py"


def stages(report):
    return {stage["name"]: stage["outcome"] for stage in report["rehearsal"]["stages"]}


def test_checkpoints_stay_the_same_under_a_script_that_resumes_and_overwrites_them(job):
    import jsonschema

    command = script(job, arguments="max_steps=3, save_steps=1")
    assert finished(start(job, "run", "--", *command)).returncode == 0 and (job / "out/checkpoint-3").is_dir()
    arguments = "max_steps=99, save_steps=50, save_total_limit=1, eval_strategy='steps', eval_steps=50"
    script(job, arguments=arguments, before=OVERWRITES, resume="True", after="raise SystemExit('ran on')")
    before = contents(job)
    report = tried(job, *command, HF_HOME=str(job / "cache"))
    assert contents(job) == before and not errors(report)
    assert stages(report) == dict.fromkeys(stages(report), "ok")
    trial = report["rehearsal"]
    assert (trial["size"]["layers"], trial["model_layers"], trial["tried"]["weights"]) == (2, 8, "disk")
    assert (trial["tried"]["rows"], trial["tried"]["rows_kept"]) == (1000, 256)
    jsonschema.validate(report, SCHEMA)


def test_a_trainers_command_passes_through_its_launcher(job):
    write_files(job, {"out/checkpoint-9/adapter_model.safetensors": "precious", "out/README.md": "mine"})
    before = contents(job)
    report = tried(job, *TRL.split(), "--use_peft", "--save_total_limit", "1")
    assert contents(job) == before and stages(report)["save"] == "ok"


def test_two_ranks_train_under_the_users_launcher(job):
    script(job, arguments="ddp_backend='gloo'")
    report = tried(job, "torchrun", "--standalone", "--nproc_per_node", "2", "train.py")
    assert stages(report)["save"] == "ok" and not errors(report)


def test_no_weights_are_downloaded_and_nothing_is_pushed(job):
    before = (
        "from huggingface_hub import snapshot_download\nsnapshot_download('someone/tiny')\nmodel.push_to_hub('me/mine')"
    )
    command = script(job, "someone/tiny", "push_to_hub=True, hub_model_id='me/mine'", before)
    with hub_of(job / "model") as (address, requests):
        report = tried(job, *command, HF_ENDPOINT=address, HF_HUB_OFFLINE="0", HF_HOME=str(job / "cache"), HF_TOKEN="x")
    assert (stages(report)["save"], report["rehearsal"]["tried"]["weights"]) == ("ok", "noise")
    assert not [
        request for request in requests if re.match(r"GET .*safetensors$|(POST|PUT) /api/(?!validate)", request)
    ]
    assert any(request.endswith("tokenizer.json") for request in requests) and not (job / "cache").exists()


@pytest.mark.parametrize(
    ("before", "kind"),
    [
        (LOOP.format(1), None),
        (LOOP.format(0), "loss-zero"),
        (LOOP.format("float('nan')"), "loss-not-finite"),
        (
            "whole = collator\ncollator = lambda rows: {**whole(rows), 'labels': whole(rows)['labels'] * 0 - 100}",
            "labels-masked",
        ),
    ],
    ids=["plain loop", "zero", "nan", "masked"],
)
def test_silent_failures(job, before, kind):
    report = tried(job, *script(job, before=before))
    assert [failure["kind"] for failure in report["rehearsal"]["failures"]] == ([kind] if kind else [])
    assert (report["verdict"], stages(report)["train"]) == (("no-go", "failed") if kind else ("unknown", "ok"))


def test_a_loop_that_ends_by_itself_has_trained(job):
    before = LOOP.format(1).replace('raise SystemExit("the loop was left to run")', "    break\nsys.exit()")
    report = tried(job, *script(job, before=before))
    assert not report["rehearsal"]["failures"] and report["rehearsal"]["size"]["layers"] == 2


def test_a_backward_pass_in_an_import_is_not_the_jobs(job):
    probe = "import torch\n(torch.ones(1, requires_grad=True) * torch.nan).sum().backward()"
    write_files(job, {"kernels_test.py": probe})
    command = script(job, before=LOOP.format(1))
    (job / "train.py").write_text("import kernels_test" + (job / "train.py").read_text())
    report = tried(job, *command)
    assert not report["rehearsal"]["failures"] and stages(report)["train"] == "ok"


def test_a_failure_is_confirmed_with_more_layers_and_names_the_users_line(job):
    (error,) = errors(tried(job, *script(job, before="model(torch.tensor([[99]]))")))
    assert error["severity"] == "error" and "IndexError" in error["message"] and "train.py:13" in error["message"]


@pytest.mark.parametrize(
    "before", ["stack = model.model.layers\nfifth = stack[4]", "n = len(model.model.layers)\nassert n > 3"]
)
def test_what_the_cutting_caused_is_no_error(job, before):
    report = tried(job, *script(job, before=before))
    assert report["verdict"] == "unknown" and not errors(report) and "cutting" in report["gaps"][0]["reason"]


def test_run_passes_output_and_losses_through(job):
    command = script(job, arguments="max_steps=3, disable_tqdm=True", after="sys.exit(7)")
    plain = subprocess.run([sys.executable, "train.py"], cwd=job, capture_output=True, text=True)
    hooked = finished(start(job, "run", "-o", "report.json", "--", *command))
    losses = [re.findall(r"'loss': '?([\d.]+)", done.stdout) for done in (plain, hooked)]
    assert losses[0] == losses[1] and len(losses[0]) == 3 and hooked.returncode == 7
    assert "live" in json.loads((job / "report.json").read_text())


def test_run_explains_a_crash_under_a_trainers_own_command(job):
    write_files(job, {"data/train.jsonl": '{"text": "w1 w2"}\n' * 4})
    done = finished(
        start(
            job,
            "run",
            "-o",
            "report.json",
            "--ignore",
            "trainer-value-refused",
            "--",
            *TRL.split(),
            "--bf16",
            "false",
            "--eos_token",
            "nowhere",
        )
    )
    assert done.returncode == 1 and "a report to attach to an issue is in" in done.stderr
    assert "crash" in json.loads((job / "report.json").read_text())
