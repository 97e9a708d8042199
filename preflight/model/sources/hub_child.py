"""Run as a script: `hub_child.py REPOSITORY FOLDER SIZE_LIMIT` puts a model's small files in the folder.

It prints one JSON object. It gives an error's type and status, never its text, which can hold a token or a host.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from typing import Any


def download(repository: str, folder: str, size_limit: int) -> dict[str, Any]:
    from huggingface_hub import HfApi, hf_hub_download

    info = HfApi().model_info(repository, files_metadata=True, timeout=float(os.environ["HF_HUB_ETAG_TIMEOUT"]))
    name = getattr(info, "id", None) or repository
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or () if "/" not in file.rfilename}
    if "config.json" in sizes:
        for file_name in _needed(list(sizes)):
            if sizes[file_name] <= size_limit:
                path = hf_hub_download(name, file_name, cache_dir=os.path.join(folder, "downloads"))
                shutil.copyfile(path, os.path.join(folder, file_name))
    return {"name": name, "files": sizes}


def _needed(file_names: list[str]) -> list[str]:
    code = [name for name in file_names if name.startswith(("model", "tokeniz")) and name.endswith(".py")]
    code = [name for name in code if name[: -len(".py")].isidentifier()]
    settings = [f"{name}_config.json" for name in ("tokenizer", "preprocessor", "processor")]
    return ["config.json", *(name for name in settings if name in file_names), *code]


def describe_failure(error: BaseException) -> dict[str, Any]:
    response = getattr(error, "response", None)
    if response is not None:
        return {
            "status": response.status_code,
            "code": response.headers.get("X-Error-Code"),
            "bad_token": "Invalid credentials" in response.headers.get("X-Error-Message", ""),
        }
    return describe_failure(error.__cause__) if error.__cause__ else {"error": type(error).__name__}


if __name__ == "__main__":
    try:
        answer = download(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    except Exception as failure:  # noqa: BLE001 - the HTTP library, and so its errors, differ by huggingface_hub release
        answer = describe_failure(failure)
    print(json.dumps(answer))
