"""Compare `preflight try` with the recorded outcomes of commands, on the CPU. Only the trial counts, and no rule.

    python -m tools.verify_trial ROWS.jsonl --envs FOLDER --stack trl=trl-1.20.0 --output FILE

FOLDER is one of tools.verify_trainers, with an environment for each stack and the tiny model.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Mapping

ROOT = Path(__file__).resolve().parents[1]
MODEL = "Qwen/Qwen2.5-0.5B-Instruct"  # the rows' name for it, which is made its path too
UNCERTAIN = ("timeout", "killed", "unsaved", "no-step")
# PYTHONPATH is for preflight alone, and not for the job.
MAIN = "import os; del os.environ['PYTHONPATH']; from preflight.cli import main; main()"


def trial_of(row: Mapping[str, Any], programs: Path, model: Path) -> Mapping[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "job")
        shutil.copytree(model, folder / MODEL)
        for path, text in row["files"].items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
        variables = {"PATH": f"{programs}{os.pathsep}{os.defpath}", "HOME": name, "PYTHONPATH": str(ROOT)}
        variables.update(HF_HUB_OFFLINE="1", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")
        variables["PYTHONPYCACHEPREFIX"] = os.environ.get("PYTHONPYCACHEPREFIX", "")
        command = [sys.executable, "-c", MAIN, "try", "--json", "--", *row["command"]]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)
    if not done.stdout:
        return {"failures": [], "size": None, "tried": {"gaps": [{"reason": done.stderr.strip()[-300:]}]}}
    trial: Mapping[str, Any] = json.loads(done.stdout)["rehearsal"]
    return trial


def outcome_of(trial: Mapping[str, Any]) -> tuple[str, str]:
    for failure in trial["failures"]:
        if failure["kind"] not in UNCERTAIN:
            return "fail", f"{failure['type']}: {failure['message']}"[:200]
    reasons = [*(gap["reason"] for gap in trial["tried"]["gaps"]), *(each["message"] for each in trial["failures"])]
    return ("ok", "") if trial["size"] else ("unknown", " ".join(reasons)[:400])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--envs", type=Path, required=True)
    parser.add_argument("--stack", action="append", required=True, metavar="ROWS' NAME=ENVIRONMENT")
    parser.add_argument("--output", type=Path, required=True, help="rows that it has already are not run again")
    options = parser.parse_args()
    environments = dict(pair.split("=") for pair in options.stack)
    options.output.touch()
    results = [json.loads(line) for line in options.output.read_text(encoding="utf-8").splitlines()]
    for row in map(json.loads, options.rows.read_text(encoding="utf-8").splitlines()):
        if row["stack"] in environments and all(row["id"] != result["id"] for result in results):
            began = time.monotonic()
            said, why = outcome_of(
                trial_of(row, options.envs / environments[row["stack"]] / "bin", options.envs / "model")
            )
            seconds = round(time.monotonic() - began)
            results.append(
                {"id": row["id"], "recorded": row["outcome"], "tried": said, "said": why, "seconds": seconds}
            )
            with options.output.open("a", encoding="utf-8") as file:
                print(json.dumps(results[-1]), file=file)
    wrong = [result for result in results if result["tried"] != result["recorded"]]
    print(*map(json.dumps, wrong), f"{len(results) - len(wrong)} of {len(results)} have the recorded outcome", sep="\n")


if __name__ == "__main__":
    main()
