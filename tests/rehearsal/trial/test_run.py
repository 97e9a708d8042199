"""`preflight run` around commands that need no training library."""

import json
import signal
import sys

import pytest

from tests.rehearsal.trial.trying import finished, start

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these send POSIX signals")

WAITS = """
import signal, sys, time
signal.signal(int(sys.argv[1]), lambda *_: sys.exit(42))
print("ready", flush=True)
time.sleep(600)
"""


def test_a_no_go_is_stopped_before_it_starts(tmp_path):
    (tmp_path / "train.py").write_text("print('started')")
    command = ["run", "--", "python", "train.py", "--model_name_or_path", "gpt2", "--learning_rate", "1e-4"]
    stopped = finished(start(tmp_path, *command[:2], "trl", "sft", "--model_name_or_path", "gpt2", "--fp16", "--bf16"))
    assert (stopped.returncode, stopped.stdout) == (1, "") and "PREFLIGHT=warn" in stopped.stderr
    assert finished(start(tmp_path, *command, PREFLIGHT="warn")).stdout == "started\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_and_its_status_comes_back(tmp_path, number):
    (tmp_path / "train.py").write_text(WAITS)
    process = start(tmp_path, "run", "--", "python", "train.py", str(int(number)))
    assert process.stdout.readline() == "ready\n"
    process.send_signal(number)
    assert finished(process).returncode == 42


def test_a_kill_by_the_system_is_explained_and_saved(tmp_path):
    (tmp_path / "train.py").write_text("import os\nos.kill(os.getpid(), 9)")
    done = finished(start(tmp_path, "run", "-o", "report.json", "--", "python", "train.py"))
    assert done.returncode == 137 and "RAM" in done.stderr
    assert json.loads((tmp_path / "report.json").read_text())["crash"]["causes"]
