"""Names what happened in a run. Only `ok` and `fail` say what a GPU and the whole model would do."""

from __future__ import annotations

import re

# Errors that come from how the runs are made, and not from the command.
NOT_SCORED = {
    "cpu-only": (
        r"doesn't support bf16/gpu",
        r"(have the same dtype|expected scalar type).*BFloat16",  # trainers choose dtypes by the device
        r"No GPU or XPU found",
        r"'NoneType' object has no attribute 'type'",  # offloading asks for the accelerator
        r"min\(\): Expected reduction dim",  # paged generation gave no completions
        r"Torch not compiled with CUDA",
        r"No module named 'triton'",  # a CUDA build of torch brings it
    ),
    "needs-network": (
        r"This run is offline",
        r"OfflineModeIsEnabled",
        r"[Oo]ffline mode",
        r"NetworkError|ConnectionError|DownloadDeadlineError|LocalEntryNotFoundError",
        r"couldn't connect to",
    ),
}


def outcome_of_error(error: str) -> str:
    matching = (outcome for outcome, patterns in NOT_SCORED.items() if re.search("|".join(patterns), error))
    return next(matching, "fail")
