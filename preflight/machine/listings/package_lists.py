"""What `pip list`, `pip freeze` and `conda list` print, whole or in part."""

from __future__ import annotations

import re
from typing import Mapping, NamedTuple, Sequence

from preflight.base.findings import Skip
from preflight.base.versions import release
from preflight.machine.packages import DEPENDENCIES, normalized, presence
from preflight.machine.record import Machine, TorchBuild

VERSION = r"[0-9][0-9A-Za-z.+!_]{0,99}"

_NAME = r"[A-Za-z0-9_][A-Za-z0-9._-]{0,99}"
_HEADER = re.compile(r"Package +Version\b.*|# *Name +Version +Build\b.*")
_COLUMNS = re.compile(rf"({_NAME})( +)({VERSION})(?: +(\S+).*)?")
_PINNED = re.compile(rf"(?:# Editable .*\()?({_NAME}) ?===? ?({VERSION})\)?(?: *[;#].*)?")
_UNVERSIONED = re.compile(rf"({_NAME}) @ \S+|-e \S+#egg=({_NAME})\S*")
_CONDA_BUILD = re.compile(r"[0-9]+|(?=.*_)[\w.]+|<pip>")
_COLLECT_ENV = re.compile(r"\[(?:pip3?|conda)\] +")
_DISTRIBUTIONS = {"pytorch": "torch", "hf-hub": "huggingface-hub"}
_WELL_KNOWN = frozenset(name for row in DEPENDENCIES for name in (row.package, *row.needs.split()))
# Lists are sorted, and every training stack has typing-extensions.
_LATE_IN_THE_ALPHABET = "typing-extensions"


class _Row(NamedTuple):
    name: str
    version: str  # empty where the list gives none
    build: str = ""  # conda's


def package_name(spelled: str) -> str:
    return _DISTRIBUTIONS.get(normalized(spelled), normalized(spelled))


def read_package_lists(lines: Sequence[str]) -> Machine:
    rows: list[_Row] = []
    table: list[_Row] | None = None  # the rows under a header, while it lasts
    tables = []
    for line in filter(None, lines):
        if _HEADER.fullmatch(line):
            table = []
            tables.append(table)
        elif row := _row(line, is_in_table=table is not None):
            rows.append(row)
            if table is not None:
                table.append(row)
        elif line.strip("- "):
            table = None

    packages: dict[str, str] = {}
    skipped = []
    for row in rows:
        first = packages[row.name] = packages.get(row.name) or row.version
        if row.name in _WELL_KNOWN and release(row.version) not in (None, release(first)):
            reason = f"{row.name} is listed as {first} and as {row.version}; the first was judged"
            skipped.append(Skip("listing", reason))
    torch_builds = [row.build for row in rows if row.name == "torch" and row.build not in ("", "pypi_0", "<pip>")]
    return Machine(
        os="linux" if _has_linux_wheels(packages) else "windows" if "pywin32" in packages else None,
        python=packages.pop("python", None) or None,
        packages=packages,
        packages_complete=any(map(_is_whole, tables)),
        torch_build=_conda_build(torch_builds[0]) if torch_builds else _wheel_build(packages),
        skipped=tuple(dict.fromkeys(skipped)),
    )


def _row(line: str, *, is_in_table: bool) -> _Row | None:
    if prefix := _COLLECT_ENV.match(line):
        line, is_in_table = line[prefix.end() :], True
    if pinned := _PINNED.fullmatch(line):
        return _Row(package_name(pinned[1]), pinned[2])
    if unversioned := _UNVERSIONED.fullmatch(line):
        in_wheel_name = re.search(rf"/\w+-({VERSION})-[^/]+\.whl", line.replace("%2B", "+"))
        return _Row(package_name(unversioned[1] or unversioned[2]), in_wheel_name[1] if in_wheel_name else "")
    columns = _COLUMNS.fullmatch(line)
    if not columns:
        return None
    name, gap, version, third = package_name(columns[1]), columns[2], columns[3], columns[4] or ""
    build = third if _CONDA_BUILD.fullmatch(third) else ""
    # Outside a table, "Ubuntu 22.04" and "torch 2.1 worked before" are someone's words.
    is_aligned = len(gap) > 1 and "." in version
    is_a_row = (is_aligned or name in _WELL_KNOWN) and (not third or bool(build) or "/" in third or "\\" in third)
    return _Row(name, version, build) if is_in_table or is_a_row else None


def _is_whole(table: Sequence[_Row]) -> bool:
    """Return whether a package list is complete.

    It must run unbroken from its header to the end of the alphabet, and lack nothing that a listed package needs.

    `pip freeze` is never taken for whole: it leaves packages out, and looks like any requirements file.
    """
    listed = Machine(packages={row.name: row.version for row in table})
    needed = {name for name in _WELL_KNOWN if presence(listed, name)}
    if not table or table[-1].name < _LATE_IN_THE_ALPHABET or not needed <= listed.packages.keys():
        return False
    return not listed.packages.keys().isdisjoint(("pip", "torch", "transformers"))


def _has_linux_wheels(packages: Mapping[str, str]) -> bool:
    return any(name.startswith("nvidia-nccl-") for name in packages)


def _conda_build(build: str) -> TorchBuild | None:
    """Return torch's build from conda's build string.

    Examples are py3.12_cuda12.4_cudnn9_0 on PyTorch's channel, and cuda126_mkl_py312 on conda-forge.
    """
    if cuda := re.search(r"cuda(1[0-9]|9)\.?([0-9])", build):
        return TorchBuild("cuda", (int(cuda[1]), int(cuda[2])))
    return TorchBuild("cpu") if "cpu" in build else None


def _wheel_build(packages: Mapping[str, str]) -> TorchBuild | None:
    """Return torch's build from the version of NVIDIA's runtime, or None if there are two runtimes.

    PyPI's torch for Linux has no +cu label, but pins that runtime.
    """
    runtimes = [release(version) for name, version in packages.items() if name.startswith("nvidia-cuda-runtime")]
    if "torch" not in packages or len(runtimes) != 1 or runtimes[0] is None or not _has_linux_wheels(packages):
        return None
    return TorchBuild("cuda", (runtimes[0][0], runtimes[0][1]))
