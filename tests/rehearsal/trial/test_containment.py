"""A trial changes no file and leaves no process, whatever its command does. These need no training library."""

import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from preflight.rehearsal.trial.guard import best_guard
from preflight.rehearsal.trial.run import UNGUARDED
from tests.job.reading import write_files
from tests.rehearsal.trial.trying import contents, errors, finished, start, tried

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the guards are Linux's")

HAS_BUBBLEWRAP = shutil.which("bwrap") and not subprocess.call(["bwrap", "--ro-bind", "/", "/", "true"])
KERNEL_GUARDS = [
    pytest.param("landlock", marks=pytest.mark.skipif(best_guard() != "landlock", reason="no Landlock")),
    pytest.param("bubblewrap", marks=pytest.mark.skipif(not HAS_BUBBLEWRAP, reason="no bubblewrap")),
]
WRITES = """
import os, pathlib, shutil, sys
open("runs/old/deep/state.json", "a").write(" and more")
assert open("runs/old/deep/state.json").read() == "precious and more"
pathlib.Path("runs/old/weights.bin").write_text("new")
os.chmod("runs/old/deep/other.txt", 0o600)
os.rename("runs/old/deep/other.txt", "../moved.txt")
shutil.rmtree("runs/old")
assert not os.path.exists("runs/old")
os.makedirs(os.path.expanduser("~/results/new"))
os.makedirs(sys.argv[2], exist_ok=True)
open(os.path.join(sys.argv[2], "kept.txt"), "w").write("new")
raise SystemExit("it reached its end")
"""
LINGERS = """
import subprocess, sys, time
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", sys.argv[1]], start_new_session=True)
time.sleep(600)
"""


@pytest.fixture
def job(tmp_path):
    files = {"runs/old/deep/state.json": "precious", "runs/old/deep/other.txt": "a", "runs/old/weights.bin": "b"}
    write_files(tmp_path / "user", {**{f"job/{name}": text for name, text in files.items()}, "far/kept.txt": "old"})
    (tmp_path / "scratch").mkdir()
    return tmp_path / "user/job"


@pytest.mark.parametrize("guard", [*KERNEL_GUARDS, "none"])
def test_a_script_sees_its_own_writes_and_the_user_sees_none(job, tmp_path, guard):
    (job / "train.py").write_text(WRITES)
    before = contents(job.parent)
    line = f"mkdir -p logs && python train.py --output_dir {job.parent}/far 2>&1 | tee logs/out.txt; exit 1"
    report = tried(job, line, guard=guard, HOME=str(job.parent), TMPDIR=str(tmp_path / "scratch"))
    assert "it reached its end" in errors(report)[0]["message"] and report["rehearsal"]["tried"]["guard"] == guard
    assert contents(job.parent) == before and not os.listdir(tmp_path / "scratch")


@pytest.mark.parametrize("guard", KERNEL_GUARDS)
@pytest.mark.parametrize(
    "code",
    [
        "open(os.environ['FAR'], 'w')",
        "subprocess.run(['truncate', '-s0', os.environ['FAR']]); os._exit(1)",
        "subprocess.run(['rm', os.environ['FAR']]); os._exit(1)",
    ],
)
def test_any_other_write_is_refused_and_is_no_fault_of_the_job(job, guard, code):
    (job / "train.py").write_text(f"import os, subprocess\n{code}\n")
    before = contents(job.parent)
    report = tried(job, "python", "train.py", guard=guard, FAR=str(job.parent / "far/kept.txt"))
    assert contents(job.parent) == before and not errors(report)
    assert "writes outside the scratch folder" in report["gaps"][0]["reason"]


def test_without_a_guard_it_says_so_before_it_starts(job):
    (job / "train.py").write_text("")
    assert finished(start(job, "try", "--", "python", "train.py", guard="none")).stderr.startswith(
        f"preflight: {UNGUARDED}"
    )


def lingering(mark):
    return [
        one
        for one in psutil.process_iter(["cmdline"])
        if mark in (one.info["cmdline"] or ()) and "try" not in one.info["cmdline"]
    ]


def wait_until(is_so):
    deadline = time.monotonic() + 60
    while not is_so() and time.monotonic() < deadline:
        time.sleep(0.05)
    return is_so()


@pytest.mark.parametrize(
    ("ending", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9), (None, None)]
)
def test_no_process_and_no_file_is_left(job, tmp_path, ending, status):
    (job / "train.py").write_text(LINGERS)
    mark, timeout = str(tmp_path), "600" if ending else "5"
    process = start(
        job, "try", "--timeout", timeout, "--", "python", "train.py", mark, TMPDIR=str(tmp_path / "scratch")
    )
    assert wait_until(lambda: len(lingering(mark)) == 2)
    if ending:
        process.send_signal(ending)
    done = finished(process)
    assert (
        done.returncode == status if ending else "still running when the time was up" in " ".join(done.stdout.split())
    )
    assert wait_until(lambda: not lingering(mark) and not os.listdir(tmp_path / "scratch"))


def test_the_interpreters_own_sitecustomize_and_path_stay(job):
    write_files(job, {"own/sitecustomize.py": "MARK = 'theirs'", "run.sh": "export PYTHONPATH=own\npython train.py"})
    (job / "train.py").write_text("import sitecustomize\nraise KeyError(sitecustomize.MARK)\n")
    (failure,) = tried(job, "bash", "run.sh")["rehearsal"]["failures"]
    assert (failure["type"], failure["message"], failure["own_frame"]["line"]) == ("KeyError", "'theirs'", 2)


def test_a_program_that_check_cannot_read_is_tried_and_a_crash_is_named(job):
    (job / "train.py").write_text("import ctypes\nctypes.string_at(0)\n")
    (failure,) = tried(job, "xargs -a /dev/null python train.py || exit 139")["rehearsal"]["failures"]
    assert failure["message"] == "the process crashed with SIGSEGV"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["sbatch", "job.sh"], "with sbatch"),
        (["bash", "job.sh"], "with srun"),
        (["cd . && A=1 sudo python train.py"], "with sudo"),
        (["python", "-I", "train.py"], "PYTHONPATH"),
        (["absent-program", "train"], "can't start"),
        (["book.ipynb"], "nbconvert"),
        ([], "give the training command"),
    ],
)
def test_what_cannot_be_contained_is_refused(job, command, said):
    write_files(job, {"job.sh": "# with sudo here\nsrun python train.py", "train.py": ""})
    done = finished(start(job, "try", "--", *command))
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr
