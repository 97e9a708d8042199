"""Small data files, and the scan without its child process."""

import json
import struct

import pytest

from preflight.data.as_json import data_from_json
from preflight.data.locate import locate
from preflight.data.scanner.files import scan_files

SENTENCES = ["the quick brown fox jumps over the lazy dog", "今天天气很好 我们去公园散步", "fine tuning is fun"]


def lines_of(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def png(width, height):
    """Return a picture's header, which is all that is read."""
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def scanned(path, columns=(), embedding_rows=1000, tokenizer=None):
    order = {"files": locate(str(path)), "columns": columns, "embedding_rows": embedding_rows}
    summary = scan_files(order, tokenizer, lambda done: None)
    return data_from_json({**summary, "name": "data", "format": "any", "embedding_rows": embedding_rows})


def places(data):
    return {kind: list(fault.places) for kind, fault in data.faults.items()}


def trained_tokenizer():
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(SENTENCES * 3, vocab_size=300, show_progress=False)
    return tokenizer
