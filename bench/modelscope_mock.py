"""Serves folders on loopback as ModelScope's API serves repositories."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qsl, urlparse


@dataclass
class Mock:
    # Each repository's files, under a key such as `models/org/name`. A file without a path is listed and never served.
    repositories: dict[str, dict[str, Path | None]]
    token: str | None = None
    url: str = ""
    downloads: list[str] = field(default_factory=list)

    def answer(self, target: str, cookie: str) -> tuple[int, bytes]:
        url = urlparse(target)
        query = dict(parse_qsl(url.query))
        repository, _, route = url.path.removeprefix("/api/v1/").partition("/repo")
        files = self.repositories.get(repository)
        if self.token and f"m_session_id={self.token}" not in cookie:
            return 403, b'{"Message": "no permission"}'
        if files is not None and route in ("/files", "/tree"):
            size = int(query.get("PageSize", len(files)))
            start = (int(query.get("PageNumber", 1)) - 1) * size
            page = [describe(name, path) for name, path in list(files.items())[start : start + size]]
            return 200, json.dumps({"Code": 200, "Data": {"Files": page}}).encode()
        if files is not None and (path := files.get(query.get("FilePath", ""))):
            self.downloads.append(query["FilePath"])
            return 200, path.read_bytes()
        return 404, b'{"Message": "record not found"}'


def describe(name: str, path: Path | None) -> dict[str, object]:
    if path is None:
        return {"Path": name, "Type": "blob"}
    content = path.read_bytes()
    return {"Path": name, "Type": "blob", "Size": len(content), "Sha256": hashlib.sha256(content).hexdigest()}


def files_of(folder: Path) -> dict[str, Path | None]:
    return {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*")) if path.is_file()}


@contextmanager
def mocking(mock: Mock) -> Iterator[Mock]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, body = mock.answer(self.path, self.headers.get("Cookie", ""))
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        mock.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield mock
        finally:
            server.shutdown()
