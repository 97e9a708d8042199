"""A hub on the loopback that serves one folder as every repository, and records what it is asked."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "a" * 40


def _answer(folder, path):
    files = sorted(file for file in folder.iterdir())
    if "/resolve/" in path:
        file = folder / path.split("/", 5)[-1]
        return file.read_bytes() if file.is_file() else None
    if "/tree/" in path:
        listing = [{"type": "file", "path": file.name, "size": file.stat().st_size, "oid": COMMIT} for file in files]
        return json.dumps(listing).encode() if path.rpartition("/")[2] in ("main", COMMIT) else None
    return json.dumps(
        {"id": "someone/tiny", "sha": COMMIT, "siblings": [{"rfilename": file.name} for file in files]}
    ).encode()


@contextmanager
def hub_of(folder):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = urlsplit(self.path).path
            requests.append(f"{self.command} {path}")
            body = _answer(folder, path)
            self.send_response(404 if body is None else 200)
            headers = {"X-Error-Code": "EntryNotFound"} if body is None else {"ETag": hashlib.sha1(body).hexdigest()}
            for name, value in {**headers, "X-Repo-Commit": COMMIT, "Content-Length": len(body or b"")}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body or b"")

        do_HEAD = do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()
