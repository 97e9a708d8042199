"""Running `preflight try` and `preflight run` as a user would."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.setups import ROOT

WITH_A_GUARD = """
import sys
from preflight.cli import main
from preflight.rehearsal.trial import run
run.best_guard = lambda guard=sys.argv.pop(1): guard
main(judge_own_interpreter=True)
"""


def start(folder, *arguments, guard=None, **variables):
    program = ["-c", WITH_A_GUARD, guard] if guard else ["-m", "preflight"]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    python_path = os.pathsep.join(filter(None, [str(ROOT), variables.pop("PYTHONPATH", "")]))
    env = {**os.environ, "PATH": path, "PYTHONPATH": python_path, "OMP_NUM_THREADS": "1", **variables}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *program, *arguments], cwd=folder, env=env, text=True, **pipes)


def finished(process):
    out, err = process.communicate(timeout=600)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def tried(folder, *command, options=(), **how):
    done = finished(start(folder, "try", "--json", *options, "--", *command, **how))
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def contents(folder):
    """Every entry under the folder, with its bytes, mode and time."""
    return {
        str(path): (hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "", path.stat()[::8])
        for path in Path(folder).rglob("*")
    }


def errors(report):
    return [finding for finding in report["findings"] if finding["id"] == "rehearsal-failed"]
