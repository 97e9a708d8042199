"""A cut-off is no length: what the data shows of it, and what may be an error without the data."""

import pytest

import preflight
from preflight.data.scanner.guess import guess_tokens
from tests.data.samples import SENTENCES, lines_of, trained_tokenizer, write
from tests.setups import write_json

MACHINE = {
    "os": "linux",
    "driver": "580.65.06",
    "packages": {"torch": "2.6.0+cu124", "transformers": "4.51.3", "peft": "0.15.2", "accelerate": "1.6.0",
                 "trl": "0.17.0", "datasets": "3.5.0"},
    "gpus": [{"name": "NVIDIA A100", "compute_capability": "8.0", "total_mib": 40960, "free_mib": 40000}],
}  # fmt: skip
CONFIG = {
    "model_name_or_path": "Qwen/Qwen2.5-0.5B",
    "dataset_name": "some/rows",
    "torch_dtype": "bfloat16",
    "bf16": True,
    "use_peft": True,
    "gradient_checkpointing": True,
    "per_device_train_batch_size": 4,
    "max_length": 16384,
    "output_dir": "out",
}


@pytest.fixture
def check(tmp_path):
    def run(config=(), rows=None, **flags):
        if rows:
            flags["data"] = write(tmp_path / "rows.jsonl", lines_of(rows))
        config = write_json(tmp_path / "train.json", {**CONFIG, **dict(config)})
        return preflight.check(config=config, machine=write_json(tmp_path / "machine.json", MACHINE), **flags)

    return run


def shortage(report):
    return next((finding.severity for finding in report.findings if finding.id == "out-of-memory"), None)


def words(count):
    return [{"text": " ".join(["cat"] * count)}]


def test_a_cut_off_alone_causes_no_error(check):
    report = check()
    assert (report.verdict, shortage(report)) == ("unknown", "warning")
    assert any("--data" in reason.next_step for reason in report.reasons)
    assert any("upper bound" in caveat for caveat in report.memory.caveats)


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ({}, {"seq_len": 16384}),
        ({}, {"fixed_length": True}),
        ({"packing": True}, {}),
        ({}, {"rows": words(17000)}),
        ({}, {"rows": words(12000)}),
        ({"model_name_or_path": "Qwen/Qwen2.5-72B"}, {}),
    ],
)
def test_a_real_length_or_the_weights_do(check, config, flags):
    assert shortage(check(config, **flags)) == "error"


def test_rows_that_are_all_cut_need_no_padding(check):
    assert check({"max_length": 256}, rows=words(300) + words(256)).job.unpadded
    assert not check({"max_length": 256}, rows=words(300) + words(20)).job.unpadded


def test_short_rows_are_told_without_a_tokenizer(check):
    report = check(rows=words(300))
    assert (report.estimated_seq_len, report.memory.fit, shortage(report)) == (301, "fits", None)
    assert not any(reason.id == "guessed" for reason in report.reasons)


def test_a_rough_length_near_the_edge_is_neither_go_nor_an_error(check):
    fitting = check(rows=words(4000))
    assert fitting.memory.fit == "fits"
    assert any("characters" in reason.reason for reason in fitting.reasons)
    assert shortage(check(rows=[{"text": " ".join(["extraordinary"] * 2000)}])) == "warning"


def test_trl_adds_no_template_to_bare_strings(check):
    bare = check(rows=[{"prompt": "cat cat", "completion": "cat cat"}])
    turns = [{"role": "user", "content": "cat cat"}]
    assert bare.estimated_seq_len == 5
    assert check(rows=[{"prompt": turns, "completion": turns}]).estimated_seq_len > 48


def test_the_least_is_no_more_than_a_real_tokenizer_gives():
    tokenizer = trained_tokenizer()
    for sentence in SENTENCES:
        guess = guess_tokens(sentence)
        assert guess.least <= min(len(tokenizer.encode(sentence)), guess.likely) <= guess.most
