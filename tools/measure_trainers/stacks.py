"""The trainers' packages, as folders for PYTHONPATH. Stacks that use the same release share its folder."""

from __future__ import annotations

import configparser
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Iterator, Mapping

Packages = Mapping[str, str]  # versions by name

# Large, and not used by a training job on CUDA 13.0.
_LEFT_OUT = re.compile(
    r"""bitsandbytes/libbitsandbytes_(?!cpu|cuda130)
    | studio/ | wandb/bin/ | pycountry/locales/ | mistral_common/data/ | zstandard/_cffi | nltk/test/
    | modelscope/models/(cv|nlp|audio|multi_modal|science)/
    | [^/]+\.data/""",
    re.VERBOSE,
)
_SCRIPT = """#!/usr/bin/env python3
import sys
from {module} import {name}

if __name__ == '__main__':
    sys.exit({call}())
"""
RECIPE = _LEFT_OUT.pattern + _SCRIPT  # with the releases, this settles what the folders hold


def layers_of(stacks: Mapping[str, Packages], present: Packages) -> dict[str, dict[str, str]]:
    """Return the releases that the machine lacks, in layers that are named for the stacks that use them."""
    layers: dict[str, dict[str, str]] = {}
    for name, version in sorted({release for packages in stacks.values() for release in packages.items()}):
        if present.get(name) != version:
            users = sorted(stack for stack, packages in stacks.items() if packages.get(name) == version)
            layers.setdefault("+".join(users), {})[name] = version
    return layers


def folders_of(stack: str, site: Path) -> list[Path]:
    return [layer for layer in sorted(site.iterdir()) if stack in layer.name.split("+")]


def wheel_of(name: str, version: str, wheels: Path) -> Path:
    """Return the release's wheel. One that the folder lacks is fetched or built there, for this interpreter."""
    pattern = f"{name.replace('-', '_')}-{version}-*.whl"
    if not any(wheels.glob(pattern)):
        command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", str(wheels)]
        subprocess.run([*command, f"{name}=={version}"], check=True)
    return next(path for path in wheels.iterdir() if Path(path.name.lower()).match(pattern))


def installed_files(wheel: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file that is kept, with the wheel's commands in `bin`."""
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if not name.endswith("/") and not _LEFT_OUT.match(name):
                yield name, archive.read(name)
            if re.fullmatch(r"[^/]+\.dist-info/entry_points\.txt", name):
                yield from _scripts(archive.read(name).decode())


def _scripts(entry_points: str) -> Iterator[tuple[str, bytes]]:
    parser = configparser.ConfigParser(delimiters="=", interpolation=None)
    parser.read_string(entry_points)
    for command, target in parser.items("console_scripts") if parser.has_section("console_scripts") else ():
        module, _, call = target.split()[0].partition(":")
        yield f"bin/{command}", _SCRIPT.format(module=module, name=call.partition(".")[0], call=call).encode()
