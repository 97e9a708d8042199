"""Install commands to paste. preflight prints them and never runs them."""

from __future__ import annotations

import re
import shlex
from typing import Sequence

from preflight.machine.record import Machine
from preflight.matrix.platform import suitable_wheel
from preflight.matrix.record import Matrix
from preflight.matrix.setup import Setup

TORCH_INDEX = "https://download.pytorch.org/whl/"

_IMPORTS_TORCH_TO_BUILD = r"flash-attn($|[<>=!])"


def install_command(matrix: Matrix, setup: Setup, requirements: Sequence[str]) -> str:
    """The install command for the user's installer and shell, with the torch build for this GPU and driver."""
    machine = setup.machine
    wanted = [_with_torch_build(matrix, setup, requirement) for requirement in requirements]
    build = next((name.partition("+")[2] for name in wanted if name.startswith("torch") and "+" in name), "")
    # PyTorch no longer publishes for conda, so its builds come through pip there too.
    if machine.installer == "conda" and not build and machine.interpreter_on_path:
        return " ".join(["conda install -c conda-forge", *(_quoted(_conda_name(name), machine) for name in wanted)])
    compiled = [name for name in wanted if re.match(_IMPORTS_TORCH_TO_BUILD, name)]
    options = [f"--extra-index-url {TORCH_INDEX}{build}"] if build else []
    if build and machine.installer == "uv":  # else it takes every package from the first index that has the name
        options.append("--index-strategy unsafe-best-match")
    steps = (([name for name in wanted if name not in compiled], options), (compiled, ["--no-build-isolation"]))
    return " && ".join(
        " ".join([_installer(machine), *(_quoted(name, machine) for name in names), *flags])
        for names, flags in steps
        if names
    )


def _with_torch_build(matrix: Matrix, setup: Setup, requirement: str) -> str:
    if not re.match(r"torch($|[<>=!])", requirement) or "+" in requirement or not setup.gpus:
        return requirement
    wheel = suitable_wheel(matrix, setup, requirement[len("torch") :] or ">=0")
    return f"torch=={wheel.version}+{wheel.tag}" if wheel else requirement


def _installer(machine: Machine) -> str:
    python = None if machine.interpreter_on_path or not machine.interpreter else _quoted(machine.interpreter, machine)
    if machine.installer == "uv":
        return f"uv pip install --python {python}" if python else "uv pip install"
    return f"{python} -m pip install" if python else "pip install"


def _conda_name(requirement: str) -> str:
    return re.sub(r"^torch\b", "pytorch", requirement).replace("huggingface-hub", "huggingface_hub")


def _quoted(word: str, machine: Machine) -> str:
    """The word, quoted for the shell if it needs that.

    Double quotes mean the same in sh, cmd and PowerShell, for the characters that a requirement has.
    """
    if re.fullmatch(r"[\w/~][\w/.=+-]*", word) or (machine.os == "windows" and re.fullmatch(r"\w[\w:\\.-]*", word)):
        return word
    if re.fullmatch(r"[\w.=+<>~*,\[\]-]+", word) or (machine.os == "windows" and re.fullmatch(r"[\w :\\().-]+", word)):
        return f'"{word}"'
    return shlex.quote(word)
