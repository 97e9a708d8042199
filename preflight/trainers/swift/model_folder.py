"""Whether ms-swift will recognize a model's folder. It goes by the name, or by an args.json that it has saved there.

Otherwise it needs an architecture that only one of its model types has, which the usual ones are not.
"""

from __future__ import annotations

import os

from preflight.job.formats.reading import Reading
from preflight.job.invocation import Refusal

_GUESS = "ms-swift doesn't know the model's name"


def read_model_folder(reading: Reading, key: str) -> None:
    folder = os.path.join(reading.start, os.path.expanduser(str(reading.get(key))))
    lacking = [key for key in ("model_type", "template") if not reading.is_set(key)]
    is_named_elsewhere = "/snapshots/" in folder or os.path.exists(os.path.join(folder, "args.json"))
    if not lacking or not os.path.isdir(folder) or is_named_elsewhere:
        return
    from preflight.model.sources import catalogue

    name = os.path.basename(os.path.normpath(folder)).replace("___", ".")  # as ModelScope's cache writes a dot
    if catalogue.look_up(name) is None:
        message = f"ms-swift tells a model by its folder's name, and stops if {name} could be one of several."
        fix = f"Give {' and '.join(lacking)}, or name the folder after the published model."
        first = (3,) if "model_type" in lacking else (4,)  # before 4.0, a model type has one template
        reading.refusals.append(Refusal("missing", message, fix, fails_if=_GUESS, since=first))
