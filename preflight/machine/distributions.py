"""Installed distributions, read from the names of their metadata folders: importlib.metadata is many times slower."""

from __future__ import annotations

import json
import os
import re
from typing import Iterator, Mapping, NamedTuple, Sequence

from preflight.base.cache import file_stamp
from preflight.base.libraries import libraries_with
from preflight.machine.packages import normalized
from preflight.machine.record import Installer
from preflight.machine.system import find_program, names_in

_VERSION = r"[0-9][0-9A-Za-z.+!_]{0,99}"
# pip renames what it failed to remove to start with "~".
_METADATA_NAME = re.compile(rf"([A-Za-z0-9][\w.-]*?)(?:-({_VERSION}))?(?:-py[0-9].*)?\.(?:dist-info|egg-info|egg)")
# People run these from a clone on PYTHONPATH, which has no metadata.
_RUN_FROM_SOURCE = sorted(libraries_with("often-a-checkout"))


class Distribution(NamedTuple):
    name: str
    version: str  # "" where its metadata gives none
    metadata_file: str | None = None
    stamp: tuple[int, ...] = ()


def find_distributions(search_path: Sequence[str]) -> dict[str, list[Distribution]]:
    """Return every copy of each distribution. The copy that would be imported comes first."""
    found: dict[str, list[Distribution]] = {}
    for folder in dict.fromkeys(search_path):
        names = names_in(folder)
        # Where an install left an older one's metadata behind, the files are those of the latest install.
        for distribution in sorted(_in_folder(folder, names), key=lambda copy: copy.stamp, reverse=True):
            found.setdefault(distribution.name, []).append(distribution)
        for name in _RUN_FROM_SOURCE:
            if name in names and name not in found:
                version = assignments(os.path.join(folder, name, "__init__.py")).get("__version__", "")
                if re.fullmatch(_VERSION, version):
                    found[name] = [Distribution(name, version)]
    return found


def package_folder(distribution: Distribution, search_path: Sequence[str]) -> str | None:
    """Return where `import name` would find the code of a distribution that is named like its package."""
    for folder in _folders_to_search(distribution, search_path):
        if os.path.isfile(os.path.join(folder, distribution.name, "__init__.py")):
            return os.path.join(folder, distribution.name)
    return None


def declared_requirements(distribution: Distribution) -> list[str]:
    if distribution.metadata_file is None:
        return []
    lines = _headers(distribution.metadata_file, "Requires-Dist")
    if lines or not distribution.metadata_file.endswith("PKG-INFO"):
        return lines

    # Older eggs keep them in sections named [extra:marker].
    section = ""
    for line in _text(os.path.join(os.path.dirname(distribution.metadata_file), "requires.txt")).splitlines():
        if line.startswith("["):
            section = line.strip("[] ")
        elif line.strip() and not section.partition(":")[0]:
            lines.append(f"{line} ; {section[1:]}" if section else line)
    return lines


def installer_of(installed: Mapping[str, Distribution]) -> Installer:
    """Return the tool that installed the training libraries. Only uv makes environments without pip."""
    library = installed.get("transformers") or installed.get("torch")
    record = library and library.metadata_file
    tool = _text(os.path.join(os.path.dirname(record), "INSTALLER")).strip() if record else ""
    if tool == "conda":
        return "conda"
    return "uv" if tool == "uv" or ("pip" not in installed and find_program("uv")) else "pip"


def assignments(source_file: str) -> dict[str, str]:
    """Return the strings that a Python file assigns to names at its top level."""
    return dict(re.findall(r"""^(\w+) *(?::[^=\n]+)?= *['"]([^'"\n]*)['"]""", _text(source_file), re.MULTILINE))


def _in_folder(folder: str, names: Sequence[str]) -> Iterator[Distribution]:
    for name in names:
        if name.endswith(".dist-info"):
            described = _distribution(name, os.path.join(folder, name, "METADATA"))
        elif name.endswith(".egg-info"):
            path = os.path.join(folder, name)
            described = _distribution(name, os.path.join(path, "PKG-INFO") if os.path.isdir(path) else path)
        elif name == "EGG-INFO":
            described = _distribution(os.path.basename(folder), os.path.join(folder, name, "PKG-INFO"))
        else:
            continue
        if described:
            yield described


def _distribution(folder_name: str, metadata_file: str) -> Distribution | None:
    parts = _METADATA_NAME.fullmatch(folder_name)
    stamp = file_stamp(metadata_file)
    if not parts or not stamp:
        return None
    version = parts.group(2) or "".join(_headers(metadata_file, "Version")[:1])
    if not parts.group(2) and not re.fullmatch(_VERSION, version):
        version = ""
    return Distribution(normalized(parts.group(1)), version, metadata_file, stamp)


def _folders_to_search(distribution: Distribution, search_path: Sequence[str]) -> Iterator[str]:
    yield from search_path
    # An editable install may use an import hook instead of sys.path; PEP 610 records its project folder.
    origin = _text(os.path.join(os.path.dirname(distribution.metadata_file or ""), "direct_url.json"))
    if '"editable"' in origin:
        from urllib.parse import urlsplit
        from urllib.request import url2pathname

        project = url2pathname(urlsplit(json.loads(origin)["url"]).path)
        yield from (project, os.path.join(project, "src"))


def _headers(metadata_file: str, name: str) -> list[str]:
    headers = _text(metadata_file).partition("\n\n")[0]
    return [line.partition(":")[2].strip() for line in headers.splitlines() if line.startswith(f"{name}:")]


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
