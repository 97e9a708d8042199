"""Gathering: the installed source of the job's parser, and of the packages that it builds on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable

from preflight.libraries.parsers.installed import read_parser
from preflight.machine.record import Machine
from preflight.trainers.parsing.spec import parser_of

if TYPE_CHECKING:
    from preflight.libraries.parsers.source import Source
    from preflight.libraries.readers import Topics
    from preflight.trainers.spec import Trainer


def with_installed_parser(machine: Machine, trainer: Trainer) -> Machine:
    parser = parser_of(trainer)
    if parser is None or trainer.package not in machine.folders:
        return machine
    shared = (*parser.builds_on, "accelerate")  # whose flags a command may hand on
    readers = {trainer.package: parser.read, **{package: _shared_reader(package) for package in shared}}
    read = {
        package: read_parser(package, machine.packages[package], machine.folders[package], reader)
        for package, reader in readers.items()
        if package in machine.folders
    }
    return machine._replace(parsers=read)


def _shared_reader(package: str) -> Callable[[Source], Topics]:
    def read(source: Source) -> Topics:
        from preflight.libraries.parsers.shared import READERS

        return READERS[package](source)

    return read
