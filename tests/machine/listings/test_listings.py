import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import preflight
from preflight.base.errors import InputError
from preflight.machine.listings.pasted import LINE_LIMIT, read_listings
from preflight.machine.packages import presence
from preflight.machine.record import GpuProcess, TorchBuild
from preflight.machine.snapshot import machine_to_json, read_machine
from tests.machine.listings import samples
from tests.setups import run_python, write_json

seeded = settings(derandomize=True, deadline=None, max_examples=80, database=None)


def read(text):
    return read_listings(text, "pasted")


def test_collect_env():
    machine = read(samples.COLLECT_ENV)
    assert (machine.os, machine.wsl, machine.python, machine.glibc) == ("linux", True, "3.10.13", "2.31")
    assert (machine.torch_build, machine.nvcc, machine.driver) == (TorchBuild("cuda", (11, 8)), "11.7", "535.104.05")
    assert machine.packages == {"torch": "2.1.2", "numpy": "1.26.2"}
    assert [(gpu.compute_capability, gpu.total_mib, gpu.free_mib) for gpu in machine.gpus] == [
        ((8, 6), 24576, None)
    ] * 2


@pytest.mark.parametrize(("said", "vendors"), [("Could not collect", None), ("AMD Instinct MI210", ["amd"])])
def test_collect_env_without_nvidia_cards(said, vendors):
    machine = read(f"PyTorch version  : 2.6.0\nGPU models and configuration : {said}")
    assert (machine.gpus and [gpu.vendor for gpu in machine.gpus]) == vendors


def test_what_a_report_leaves_out_is_unknown_and_what_it_denies_is_missing():
    machine = read(samples.TRANSFORMERS_ENV)
    assert [presence(machine, name) for name in ("huggingface-hub", "peft", "accelerate")] == [True, None, False]
    assert (machine.os, machine.driver, machine.torch_build) == ("windows", None, TorchBuild("cuda", (12, 4)))


def test_accelerate_env():
    machine = read(samples.ACCELERATE_ENV)
    assert (machine.ram_mib, machine.torch_build, machine.gpus) == (64000, TorchBuild("cpu"), None)
    assert machine.glibc is None


def test_the_trainers_reports_count_their_cards():
    factory, trl = read(samples.LLAMAFACTORY_ENV), read(samples.TRL_ENV)
    assert [gpu.total_mib for gpu in factory.gpus] == [40335] * 4
    assert list(factory.packages) == ["llamafactory", "torch", "peft", "bitsandbytes"]
    assert [gpu.compute_capability for gpu in trl.gpus] == [(8, 9)] * 2
    assert (list(trl.packages), trl.not_installed) == (["trl", "huggingface-hub"], ("liger-kernel",))
    assert factory.skipped == trl.skipped == ()


def test_nvidia_smi_tells_of_the_driver_and_not_of_torch():
    machine = read(samples.NVIDIA_SMI)
    assert (machine.driver, machine.driver_cuda, machine.torch_build, machine.nvcc) == (
        "535.104.05",
        "12.2",
        None,
        None,
    )
    busy, idle = machine.gpus
    assert idle.free_mib - busy.free_mib == 5000
    assert 23_900 < idle.free_mib < 24_576
    assert (busy.processes, busy.compute_capability) == ((GpuProcess(4242, "python", 4990),), None)


@pytest.mark.parametrize(
    ("name", "total", "capability"),
    [
        ("NVIDIA A100-SXM...", 81920, (8, 0)),
        ("NVIDIA A100 80G...", 81920, (8, 0)),
        ("Tesla V100-PCIE...", 32510, (7, 0)),
        ("GeForce RTX 208...", 11019, (7, 5)),
        ("NVIDIA RTX 5000 ...", 32760, (8, 9)),
        ("NVIDIA GeForce RTX ...", 12288, None),
    ],
)
def test_a_name_cut_short_gives_a_capability_only_where_it_settles_one(name, total, capability):
    table = samples.NVIDIA_SMI.replace("NVIDIA GeForce ...", name).replace("24576", str(total))
    assert read(table).gpus[0].compute_capability == capability


def test_a_driver_that_fails():
    assert read("Failed to initialize NVML: Driver/library version mismatch").nvml_fault == "version-mismatch"


@pytest.mark.parametrize("report", [samples.COLLECT_ENV, samples.TRANSFORMERS_ENV])
def test_another_listing_completes_a_name(report):
    machine = read(f"It fails.\n```\n{samples.NVIDIA_SMI}```\nand\n{report}")
    assert [(gpu.name, gpu.compute_capability) for gpu in machine.gpus] == [("NVIDIA GeForce RTX 3090", (8, 6))] * 2
    assert machine.skipped == ()


def test_whole_lists_are_complete():
    pip, conda = read(samples.PIP_LIST), read(samples.CONDA_LIST)
    assert presence(pip, "peft") is presence(conda, "peft") is False
    assert (pip.packages["my-tools"], pip.os, pip.torch_build) == ("0.1", "linux", TorchBuild("cuda", (12, 1)))
    assert (conda.python, conda.packages["torch"], conda.torch_build) == ("3.10.13", "1.13.1", TorchBuild("cpu"))


@pytest.mark.parametrize(
    "text",
    [
        samples.PIP_LIST.split("\n", 2)[2],
        samples.PIP_LIST.partition("torch ")[0],
        samples.PIP_LIST.replace("pip  ", "...\npip  "),
        samples.PIP_LIST.replace("sympy                    1.12\n", ""),
        samples.PIP_LIST + samples.TRL_ENV,
        samples.PIP_FREEZE,
    ],
)
def test_any_other_list_is_partial(text):
    assert presence(read(text), "bitsandbytes") is None


def test_pip_freeze():
    expected = {"accelerate": "0.27.2", "flash-attn": "2.5.6+cu122", "peft": "", "numpy": "", "torch": "2.2.1+cu118"}
    assert read(samples.PIP_FREEZE).packages == expected


def test_two_versions_of_one_package_are_reported():
    machine = read(samples.TRANSFORMERS_ENV + samples.PIP_FREEZE)
    assert machine.packages["torch"] == "2.4.0+cu124"
    assert any("2.2.1+cu118" in skip.reason for skip in machine.skipped)


def test_words_are_no_listing():
    assert read("Ubuntu 22.04\ntorch 2.1 worked before\nI ran pip install peft==0.4.0\nGPU type: <fill in>") is None


@pytest.mark.parametrize(
    ("text", "cause"), [("hello", "nor a listing"), ("", "nor a listing"), ("\n" * LINE_LIMIT * 2, "limit")], ids=len
)
def test_a_bad_listing_names_the_cause(tmp_path, text, cause):
    (tmp_path / "env.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_machine(tmp_path / "env.txt")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_listing_as_windows_saves_it(monkeypatch, encoding):
    content = samples.PIP_LIST.replace("\n", "\r\n").encode(encoding)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read_machine("-") == read(samples.PIP_LIST)


def test_the_real_pip_list_is_complete():
    pytest.importorskip("pip")
    pytest.importorskip("typing_extensions")
    machine = read(run_python("-m", "pip", "list", "--disable-pip-version-check").stdout.decode())
    assert (machine.packages["pytest"], machine.packages_complete) == (pytest.__version__, True)


def test_a_check_on_a_report_that_names_one_card(tmp_path):
    path = tmp_path / "issue.md"
    path.write_text(samples.TRANSFORMERS_ENV.replace("not installed", "0.33.0").replace("Windows", "Linux"))
    small = preflight.check("qwen2.5-0.5b", gpus=2, machine=str(path))
    assert (small.verdict, [finding.id for finding in small.findings if finding.severity == "error"]) == ("unknown", [])
    large = preflight.check("qwen2.5-32b", machine=str(path))
    assert large.verdict == "no-go"
    assert "at most 24.0 GiB is free" in next(found for found in large.findings if found.id == "out-of-memory").message


@pytest.mark.parametrize("text", samples.ALL, ids=len)
def test_a_listing_survives_the_machine_file_without_its_paths(tmp_path, text):
    described = machine_to_json(read(text))
    assert read_machine(write_json(tmp_path / "machine.json", described)) == read(text)
    assert "someone" not in json.dumps(described)


@seeded
@given(
    st.sampled_from(samples.ALL),
    st.sampled_from(["", "> ", "> > ", "    ", "\t", "\xa0"]),
    st.sampled_from(["\n", "\r\n", "  \n"]),
    st.sampled_from(["{}", "```text\n{}\n```", "我的环境:\n\n{}\n\nThanks!", "<details>\n\n{}\n</details>"]),
)
def test_how_it_is_quoted_changes_nothing(text, prefix, ending, frame):
    assert read(frame.format(ending.join(prefix + line for line in text.splitlines()))) == read(text)


@seeded
@given(st.sampled_from(samples.ALL), st.data())
def test_a_damaged_listing_gives_a_valid_machine_or_none(tmp_path_factory, text, data):
    start = data.draw(st.integers(0, len(text)))
    end = data.draw(st.integers(start, min(len(text), start + 40)))
    machine = read(text[:start] + data.draw(st.text("0123456789.|: \n-=\x1bé", max_size=12)) + text[end:])
    if machine is not None:
        path = write_json(tmp_path_factory.getbasetemp() / "damaged.json", machine_to_json(machine))
        assert read_machine(path) == machine
