"""The facts on the trainers' parsers, in preflight/libraries/parsers/releases/."""

from __future__ import annotations

import posixpath
import tarfile
import zipfile
from pathlib import Path
from typing import Callable, Collection, Mapping

from preflight.base.files import write_atomically
from preflight.base.libraries import module_of
from preflight.libraries.parsers.facts import facts_file
from preflight.libraries.parsers.shared import READERS
from preflight.libraries.parsers.source import Source
from preflight.libraries.readers import Read, Topics
from preflight.trainers import all_trainers
from preflight.trainers.parsing.spec import parser_of
from tools.extract_facts.download import Index
from tools.extract_facts.write import facts_text

# ms-swift's last release before 3 is here so that its keys are known as such.
OLDEST = {
    "accelerate": "0.21",
    "axolotl": "0.6",
    "llamafactory": "0.8",
    "ms-swift": "2.6.1",
    "transformers": "4.31",
    "trl": "0.8",
}


def readers() -> Mapping[str, Callable[[Source], Topics]]:
    return {**READERS, **{spec.package: parser.read for _, spec in all_trainers() if (parser := parser_of(spec))}}


def archive_reader(path: Path, module: str) -> Read:
    """Return the reader of a package's Python files in a wheel or a source archive."""
    contents: dict[str, Callable[[], bytes]] = {}
    if path.suffix == ".whl":
        wheel = zipfile.ZipFile(path)
        contents.update({name: zipfile.Path(wheel, name).read_bytes for name in wheel.namelist()})
    else:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.name.endswith(".py") and (file := archive.extractfile(member)):
                    contents[member.name.partition("/src/")[2]] = file.read().__bytes__
    folders: dict[str, set[str]] = {}
    for name in contents:
        while name:
            name, entry = posixpath.split(name)
            folders.setdefault(name, set()).add(entry)

    def read(relative: str) -> str:
        name = f"{module}/{relative}".rstrip("/")
        if name in folders:
            return "\n".join(folders[name])
        return contents[name]().decode().replace("\r\n", "\n") if name in contents else ""

    return read


def write_parser_facts(index: Index, packages: Collection[str]) -> None:
    for package, reader in readers().items():
        if package not in packages:
            continue
        module = module_of(package)
        by_version = {
            file.version: reader(Source(module, archive_reader(index.wheel(file), module)))
            for file in index.releases(package, OLDEST[package])
        }
        write_atomically(facts_file(package), facts_text({package: by_version}))
        print(f"{package}'s parser: {len(by_version)} releases", flush=True)
