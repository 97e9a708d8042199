"""The machine file: what `preflight env --json` writes and `--machine` reads."""

from __future__ import annotations

import os
from typing import Any

from preflight.base.codec import Converters, Node, to_json
from preflight.base.converters import amount
from preflight.base.errors import InputError
from preflight.base.files import as_text, parse_json_object
from preflight.base.findings import Skip
from preflight.base.privacy.names import without_private_names
from preflight.base.privacy.variables import recorded_variables
from preflight.base.versions import dotted
from preflight.libraries.record import InstalledCode
from preflight.machine.given import MachineFile, open_machine_file
from preflight.machine.record import CudaRuntime, Gpu, Machine, TorchBuild
from preflight.machine.visible import without_real_uuids

SCHEMA = 1

_SHAREABLE: Converters = {
    **dict.fromkeys((Machine.interpreter, CudaRuntime.path, CudaRuntime.real_path, Skip.reason), without_private_names),
    **dict.fromkeys((Gpu.compute_capability, TorchBuild.cuda), dotted),
    InstalledCode.folder: None,
    Machine.folders: None,
}


def read_machine(path: str | os.PathLike[str]) -> Machine:
    return machine_in(open_machine_file(path))


def machine_in(file: MachineFile) -> Machine:
    """Return the machine in a machine file, a whole report or pasted listings."""
    path, content, parsed = file
    if parsed is None:
        from preflight.machine.listings.pasted import read_listings

        if listed := read_listings(as_text(content), path):
            return listed
        if not path.lower().endswith(".json"):
            raise InputError(f"{path} is neither the JSON of `preflight env --json` nor a listing such as `pip list`")
    from preflight.machine.described import described_machine

    whole = Node(parse_json_object(content, path) if parsed is None else parsed, path)
    node = whole if whole["machine"].value is None else whole["machine"]
    if max(amount(whole["schema"]), amount(node["schema"])) > SCHEMA:
        whole.fail("written by a newer preflight; upgrade with `pip install -U train-preflight`")
    keys = {key for key in node.table() if key in node}
    if keys and keys.isdisjoint(("schema", *Machine._fields)):
        raise InputError(f"{path} does not describe a machine; `preflight env --json` writes a file that does")
    return without_real_uuids(described_machine(node))


def machine_to_json(machine: Machine) -> dict[str, Any]:
    """Return the machine as JSON, with all that the rules use and nothing private. What is unknown is left out."""
    machine = without_real_uuids(machine)
    shareable = machine._replace(env=recorded_variables(machine.env))
    described = {"schema": SCHEMA, **to_json(shareable, _SHAREABLE, omit_defaults=True)}
    if machine.packages or machine.packages_complete:
        described.update(packages=dict(sorted(machine.packages.items())), packages_complete=machine.packages_complete)
    return described
