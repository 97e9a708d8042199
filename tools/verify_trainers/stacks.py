"""The stacks in stacks.toml, and the environments that hold them."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from packaging.utils import canonicalize_name

from tools.verify_sets.store import uv

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TORCH = "torch==2.13.0"
TORCH_NEEDS = ("filelock", "typing-extensions", "sympy", "networkx", "jinja2", "fsspec", "setuptools")
NEVER_RESOLVED = ("torch", "torchvision", "triton")  # each would bring a CUDA build


class Stack(NamedTuple):
    name: str
    trainer: str
    install: Sequence[str]
    preload: Sequence[str]
    without: Sequence[str] = ()
    override: Sequence[str] = ()
    remove: Sequence[str] = ()
    renamed: Mapping[str, str] = {}
    as_of: str | None = None

    def spell(self, word: str) -> str:
        return self.renamed.get(word, word)


STACKS = {
    name: Stack(name, **table)
    for name, table in tomllib.loads(Path(__file__).with_name("stacks.toml").read_text(encoding="utf-8")).items()
}


def interpreter(envs: Path, stack: str) -> Path:
    return envs / stack / "bin/python"


def make_environment(envs: Path, stack: Stack) -> None:
    """Installs the stack in a virtual environment, with links to the one copy of torch that all of them share."""
    torch = envs / "torch"
    if not torch.exists():  # by pip, whose settings say where the CPU build is
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", torch, TORCH], check=True)
    uv("venv", "--no-project", "--clear", "--python", sys.executable, str(envs / stack.name))
    with tempfile.TemporaryDirectory() as scratch:
        excludes = Path(scratch, "excludes.txt")
        excludes.write_text("\n".join([*NEVER_RESOLVED, *stack.without]), encoding="utf-8")
        options = ["--python", str(interpreter(envs, stack.name)), "--excludes", str(excludes)]
        options += ["--exclude-newer", stack.as_of] if stack.as_of else []
        uv("pip", "install", *options, *stack.install, *TORCH_NEEDS)
    if stack.override:
        uv("pip", "install", "--no-deps", "--python", str(interpreter(envs, stack.name)), *stack.override)
    site = _site_packages(envs, stack.name)
    for part in torch.glob("*torch*"):
        (site / part.name).symlink_to(part)
    for pattern in stack.remove:
        for path in site.glob(pattern):
            path.unlink()


def installed_packages(envs: Path, stack: str) -> dict[str, str]:
    found = metadata.distributions(path=[str(_site_packages(envs, stack))])
    return dict(sorted((canonicalize_name(each.metadata["Name"]), each.version) for each in found))


def _site_packages(envs: Path, stack: str) -> Path:
    found = sorted((envs / stack).glob("lib/*/site-packages"))
    if not found:
        raise FileNotFoundError(f"{envs / stack} is no environment. Make it with `env {stack}`.")
    return found[0]
