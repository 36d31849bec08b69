"""A package index on 127.0.0.1 that can misbehave, and archives to put on it."""

import hashlib
import io
import json
import os
import random
import re
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def zipped(files):
    """Keys are paths or ZipInfo objects."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content, compresslevel=1)
    return buffer.getvalue()


def tarred(files):
    """Keys are paths or TarInfo objects."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, content in files.items():
            info = tarfile.TarInfo(path) if isinstance(path, str) else path
            info.size = len(content.encode())
            archive.addfile(info, io.BytesIO(content.encode()))
    return buffer.getvalue()


def wheel(version="1.0", *, name="vllm", code="X = 1\n", binary=0, metadata=""):
    """Forty modules on either side of a binary that does not compress."""
    package = name.replace("-", "_")
    return zipped(
        {
            f"{package}/__init__.py": code,
            **{f"{package}/early/m{n}.py": f"N = {n}\n" for n in range(40)},
            f"{package}/_C.so": random.Random(0).randbytes(binary),
            **{f"{package}/late/m{n}.py": f"N = {n}\n" for n in range(40)},
            f"{package}-{version}.dist-info/METADATA": (
                f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}"
            ),
        }
    )


def isolate(monkeypatch, tmp_path):
    """An empty cache, and none of this machine's index, proxy or certificate settings."""
    for name in os.environ:
        if re.match(r"(PIP|UV|VCOMPAT|SSL)_|.*_(PROXY|CA_BUNDLE)$", name.upper()):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("VCOMPAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("vllm_compat._fetch.transport.RETRY_PAUSES", (0, 0))


class Index(ThreadingHTTPServer):
    #: "honour", "ignore", "refuse" or "shift".
    ranges = "honour"
    as_json = False
    #: The status for what it does not have.
    absent = 404
    authorization = None
    #: Pairs of a part of a path and the Authorization header that it demands.
    logins = ()
    #: Requests with this in their path are answered, once each, with a status and a Retry-After.
    busy_at, busy = "/", ()
    #: How many more large replies to cut short.
    cuts = 0
    #: When set, large replies stop halfway until `resume` is set.
    stall = False

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/simple"
        self.files_origin = self.origin
        self.files, self.digests, self.yanked, self.requests = {}, {}, set(), []
        self.stalled, self.resume = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def __exit__(self, *exception):
        self.resume.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients hang up on purpose."""

    def publish(self, version="1.0", *, name="vllm", build="", **options):
        filename = f"{name.replace('-', '_')}-{version}{build}-py3-none-any.whl"
        self.files[filename] = wheel(version, name=name, **options)
        return filename

    def downloads(self):
        return [headers for path, headers in self.requests if "/files/" in path]

    def page(self, project):
        files = [
            {
                "filename": name,
                "url": f"{self.files_origin}/files/{name}",
                "hashes": {"sha256": self.digests.get(name, hashlib.sha256(data).hexdigest())},
                "yanked": name in self.yanked,
            }
            for name, data in self.files.items()
            if not project or name.startswith(project.replace("-", "_") + "-")
        ]
        if self.as_json:
            return files and json.dumps(
                {"meta": {"api-version": "1.0"}, "name": project, "files": files}
            )
        return "".join(
            f'<a href="{f["url"]}#sha256={f["hashes"]["sha256"]}"'
            f"{' data-yanked' * f['yanked']}>{f['filename']}</a>"
            for f in files
        )


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        index = self.server
        index.requests.append((self.path, self.headers))
        kind, name = urlsplit(self.path).path.strip("/").split("/")[-2:]
        if index.authorization not in (None, self.headers["Authorization"]):
            return self._send(401)
        for part, login in index.logins:
            if part in self.path and login != self.headers["Authorization"]:
                return self._send(401)
        if index.busy and index.busy_at in self.path:
            (status, wait), *index.busy = index.busy
            return self._send(status, headers={"Retry-After": wait})
        if kind == "flat":
            return self._send(200, index.page("").encode())
        if kind == "simple" and (page := index.page(name)):
            kind = "application/vnd.pypi.simple.v1+json" if index.as_json else "text/html"
            return self._send(200, page.encode(), {"Content-Type": kind})
        if kind != "files" or name not in index.files:
            return self._send(index.absent)
        data = index.files[name]
        if not self.headers["Range"] or index.ranges == "ignore":
            return self._send(200, data)
        if index.ranges == "refuse":
            return self._send(416)
        first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups())
        first += index.ranges == "shift" and first > 0
        self._send(
            206, data[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
        )

    def _send(self, status, body=b"", headers=None):
        index = self.server
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2])
        if len(body) > 4096 and index.cuts:
            index.cuts -= 1
            return
        if len(body) > 4096 and index.stall:
            index.stalled.set()
            index.resume.wait(60)
        self.wfile.write(body[len(body) // 2 :])
