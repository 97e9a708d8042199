"""From the files to the verdict, through the real child process."""

import json
import os
import signal
import subprocess
import sys
import venv

import psutil
import pytest

import preflight
from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.data import child
from preflight.data.scan import Reader, scan_data
from preflight.job.wording import describe_changes
from preflight.machine.interpreter import find_interpreter
from tests.data.samples import SENTENCES, lines_of, trained_tokenizer, write
from tests.setups import ROOT, run_python, write_json

MACHINE = {
    "os": "linux",
    "driver": "580.65.06",
    "packages": {"torch": "2.6.0+cu124", "transformers": "4.51.3", "peft": "0.15.2", "datasets": "2.10.1"},
    "gpus": [{"name": "NVIDIA A100", "compute_capability": "8.0", "total_mib": 40960, "free_mib": 40000}],
}
OPT = {"model_type": "opt", "num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "ffn_dim": 128}


@pytest.fixture
def check(tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    write_json(model / "config.json", {**OPT, "vocab_size": 50000, "max_position_embeddings": 2048})
    machine = write_json(tmp_path / "machine.json", MACHINE)
    return lambda **settings: preflight.check(model, machine=machine, **settings)


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=os.name != "nt")
    return find_interpreter(str(folder), running=False)


def ids_file(tmp_path, *lengths):
    return write(tmp_path / "ids.jsonl", lines_of({"input_ids": [7] * length} for length in lengths))


def severities(report):
    return {finding.id: finding.severity for finding in report.findings}


def test_a_cache_from_another_tokenizer_is_caught_here_and_from_the_report(tmp_path, check):
    datasets = pytest.importorskip("datasets")
    cache = tmp_path / "缓存"
    text = datasets.Dataset.from_text(write(tmp_path / "a.txt", "a\nsecret\n"), cache_dir=str(cache))
    text.map(lambda row: {"input_ids": [5, 50256 if row["text"] == "secret" else 49999]})
    report = check(data=cache, resizes_embedding=True)
    (finding,) = [finding for finding in report.findings if finding.id == "data-ids-outside-embedding"]
    assert finding.severity == "error"
    assert "id 50256 at row 2 of cache-" in finding.message and "stale cache" in finding.message
    assert "secret" not in json.dumps(report.to_dict())

    saved = write_json(tmp_path / "report.json", report.to_dict())
    again = preflight.check(machine=saved)
    assert (again.data, again.job.seq_len) == (report.data, 2)
    assert finding in again.findings
    other = preflight.check("chatglm2-6b", machine=saved)
    assert other.data is None and "data" in [skip.id for skip in other.skipped]


@pytest.mark.parametrize(
    ("settings", "config", "expected"),
    [
        ({}, {}, 700),
        ({"seq_len": 1024}, {}, 700),
        ({"seq_len": 256}, {}, 256),
        ({"seq_len": 1024, "fixed_length": True}, {}, 1024),
        ({}, {"max_length": 1024, "packing": True}, 1024),
        ({}, {"block_size": 1024}, 1024),
    ],
)
def test_memory_is_judged_on_the_longest_real_batch(tmp_path, check, settings, config, expected):
    configs = [write_json(tmp_path / "job.json", {"learning_rate": 1e-4, **config})]
    report = check(data=ids_file(tmp_path, 5, 700, 9), config=configs, **settings)
    assert report.job.seq_len == expected
    assert (report["job_origins"]["seq_len"]["key"] == "the longest row") == (expected == 700)
    assert report.memory.peak_allocated_mib == check(config=configs, seq_len=expected).memory.peak_allocated_mib
    assert "longest 700 at line 2" in str(report)
    assert preflight.check(machine=write_json(tmp_path / "report.json", report.to_dict())).job.seq_len == expected


def test_rows_past_the_position_table(tmp_path, check):
    assert severities(check(data=ids_file(tmp_path, 2049)))["sequence-past-positions"] == "error"
    assert severities(check(data=ids_file(tmp_path, 2049), seq_len=512))["data-past-positions"] == "warning"
    assert not any("positions" in name for name in severities(check(data=ids_file(tmp_path, 2048))))


def test_text_is_measured_with_the_models_tokenizer_and_alone_causes_no_error(tmp_path, check):
    tokenizer, text = trained_tokenizer(), " ".join(SENTENCES * 200)
    tokens = len(tokenizer.encode(text))
    tokenizer.enable_truncation(16)
    tokenizer.save(str(tmp_path / "model" / "tokenizer.json"))
    report = check(data=write(tmp_path / "a.csv", f"text\n{text}\n"))
    assert report.job.seq_len == tokens + 1
    assert severities(report)["sequence-past-positions"] == "warning"


def test_a_column_that_the_config_names_must_be_there(tmp_path, check):
    config = write_json(tmp_path / "job.json", {"learning_rate": 1e-4, "prompt_column": "q", "response_column": "a"})
    data = write(tmp_path / "a.jsonl", lines_of([{"q": "a", "answer": "b"}]))
    assert severities(check(data=data, config=config))["data-missing-column"] == "error"
    assert "data-missing-column" not in severities(check(data=data, config=config, data_columns="q,answer"))


def test_an_absent_file_is_refused_only_when_the_flag_names_it(tmp_path, check):
    with pytest.raises(InputError, match="no file or folder"):
        check(data=tmp_path / "absent.json")
    config = write_json(tmp_path / "job.json", {"learning_rate": 1e-4, "data": "someone/dataset"})
    assert "data" in [skip.id for skip in check(config=config).skipped]


def test_a_summary_is_cached_until_the_file_changes(tmp_path, monkeypatch):
    path = ids_file(tmp_path, 3)
    first = scan_data([path], (), Reader(), None)
    with monkeypatch.context() as patch:
        patch.delattr(child, "run_scanner")
        assert scan_data([path], (), Reader(), None) == first
    assert scan_data([ids_file(tmp_path, 3, 4)], (), Reader(), None).rows == 2


def test_a_bare_interpreter_reads_json_and_leaves_parquet_to_preflights_own(tmp_path, bare_python, monkeypatch):
    parquet = pytest.importorskip("pyarrow.parquet")
    table = pytest.importorskip("pyarrow").table({"input_ids": [[1, 2, 3]]})
    parquet.write_table(table, tmp_path / "a.parquet")
    assert scan_data([str(tmp_path / "a.parquet")], (), Reader(), bare_python).longest == 3

    monkeypatch.setattr(sys, "executable", bare_python.executable)
    skip = scan_data([str(tmp_path / "a.parquet")], (), Reader(), bare_python)
    assert isinstance(skip, Skip) and "train-preflight[data]" in skip.reason
    text = write(tmp_path / "a.txt", "a\n")
    data = scan_data([text], (), Reader(tokenizer_file=text), bare_python)
    assert (data.rows, data.longest) == (1, None) and "tokenizers is missing" in data.why_no_lengths


@pytest.mark.skipif(os.name == "nt", reason="it needs a pseudo-terminal")
def test_a_terminal_gets_a_bar_and_an_interrupt_leaves_no_child(tmp_path):
    path = write(tmp_path / "a.txt", "a\n" * 10**7)
    terminal, their_end = os.openpty()
    command = [sys.executable, "-m", "preflight", "check", "--data", path]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=their_end) as process:
        os.close(their_end)
        shown = b""
        while b"Reading data" not in shown:
            shown += os.read(terminal, 1024)
        (scanner,) = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == (b"", 130)
    os.close(terminal)
    assert not scanner.is_running()


def test_advice_to_shorten_the_rows_names_a_real_setting(tmp_path, check):
    assert describe_changes(check(data=ids_file(tmp_path, 700)).job, {"seq_len": 256}) == "`--seq-len 256`"


def test_a_check_without_data_loads_none_of_the_scan():
    code = "import sys, preflight; str(preflight.check('chatglm2-6b')); print(*sys.modules)"
    loaded = run_python("-c", code).stdout.decode().split()
    assert [name for name in loaded if name.startswith("preflight.data.")] == ["preflight.data.length"]
