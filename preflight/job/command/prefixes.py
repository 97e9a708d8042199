"""Programs that start the rest of their line, such as `nohup` and `uv run`."""

from __future__ import annotations

import os
import re
from typing import NamedTuple, Sequence

from preflight.job.command.options import leading_options
from preflight.job.command.record import Allocation, Launch
from preflight.job.command.shell import UNKNOWN, VIRTUAL_ENV

RAY_JOB = "ray job submit"
_LOCAL = re.compile(r"^auto$|\b(?:localhost|127\.0\.0\.1|0\.0\.0\.0)\b")


class Prefix(NamedTuple):
    with_value: str = ""  # its options that take a value
    operands: int = 0  # the words between its options and the command
    folder: str = ""  # its options that name the folder to start in
    chooses_environment: bool = False


_CONDA = Prefix("n name p prefix cwd r root_prefix", folder="cwd", chooses_environment=True)
_CONTAINER = Prefix("B bind env env_file H home o overlay pwd cwd W workdir mount", 1, chooses_environment=True)
PREFIXES = {
    **dict.fromkeys(("nohup", "setsid", "unbuffer", "command"), Prefix()),
    "env": Prefix("u unset C chdir", folder="C chdir"),
    "exec": Prefix("a"),
    "time": Prefix("f format o output"),
    "timeout": Prefix("k kill_after s signal", 1),
    "sudo": Prefix("u user g group C D chdir h p R T", folder="D chdir"),
    "nice": Prefix("n adjustment"),
    "ionice": Prefix("c class n classdata"),
    "stdbuf": Prefix("i o e"),
    "taskset": Prefix(operands=1),
    "numactl": Prefix("C physcpubind N cpunodebind m membind i interleave p preferred"),
    "uv run": Prefix(
        "p python project directory with with_editable with_requirements extra group env_file package index",
        folder="directory",
        chooses_environment=True,
    ),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), _CONDA),
    "poetry run": Prefix(chooses_environment=True),
    "pdm run": Prefix("p project venv", chooses_environment=True),
    "pipenv run": Prefix(chooses_environment=True),
    "pixi run": Prefix("e environment manifest_path", chooses_environment=True),
    **dict.fromkeys(("apptainer exec", "singularity exec"), _CONTAINER),
    RAY_JOB: Prefix(
        "address job_id submission_id runtime_env runtime_env_json working_dir metadata_json headers verify"
        " entrypoint_num_cpus entrypoint_num_gpus entrypoint_memory entrypoint_resources log_style log_color",
        folder="working_dir",
    ),
}


def after_prefix(name: str, words: Sequence[str], launch: Launch) -> tuple[Launch, list[str]]:
    """Return the launch as this program changes it, and the command that it starts."""
    prefix = PREFIXES[name]
    options, rest = leading_options(words, prefix.with_value.split())
    operands = 0 if UNKNOWN in options else prefix.operands  # an unknown word is read as an option
    launch = launch._replace(prefixes={**launch.prefixes, name: options})
    folders = (options[key] for key in prefix.folder.split() if key in options)
    launch = launch.in_folder(os.path.join(launch.folder, *folders))
    if name == "env":
        own = words[: len(words) - len(rest)]
        removed = [value for option, value in zip(own, own[1:]) if option in ("-u", "--unset")]
        launch = launch.with_variables(dict.fromkeys((*removed, *filter(None, [options.get("unset")]))))
    if name == "sudo" and not any("E" in option or option == "preserve_env" for option in options):
        launch = launch._replace(variables={})
    if name == RAY_JOB and not _LOCAL.search(options.get("address") or launch.environment.get("RAY_ADDRESS", "auto")):
        # The cluster has cards and packages of its own.
        launch = launch.with_variables({VIRTUAL_ENV: UNKNOWN})._replace(allocation=launch.allocation or Allocation())
    if name == RAY_JOB or prefix is _CONTAINER:  # they see other files than these
        launch = launch._replace(earlier=launch.earlier._replace(may_be_any=True))
    return launch, [] if name == "command" and "v" in options else rest[operands:]
