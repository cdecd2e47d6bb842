"""A Hugging Face hub on loopback, with a second server as the store of its large files.

It answers as the real one does: a small file by a relative redirect, a large one by a redirect to
the store, and errors with an X-Error-Code. huggingface_hub downloads from it in the tests too.
"""

import collections
import contextlib
import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

Request = collections.namedtuple("Request", "server method name headers")


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".gguf"))


def etag_of(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, code, headers=(), body=b""):
        self.send_response(code)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server.hub
        owner, model, kind, revision, name = map(unquote, self.path[1:].split("/", 4))
        hub.requests.append(Request(self.server.role, self.command, name, self.headers))
        if hub.silent:
            hub.closing.wait()
        elif hub.statuses:
            self.reply(hub.statuses.pop(0), body=b"an error page")
        elif owner == "api":
            files = [{"rfilename": file} for file in hub.commits[name.removeprefix("revision/")]]
            self.reply(200 if hub.lists else 404, body=json.dumps({"siblings": files}).encode())
        elif kind == "resolve":
            self.resolve(f"{owner}/{model}", revision, name)
        else:
            self.send_file(name, hub.commits[revision][name])

    do_HEAD = do_GET

    def resolve(self, repository, revision, name):
        hub = self.server.hub
        commit = hub.refs.get(revision, revision)
        if repository != hub.repository:
            return self.reply(401, {"X-Error-Message": "Invalid username or password."})
        if hub.gate and self.headers["Authorization"] != f"Bearer {hub.gate}":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if commit not in hub.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if name not in hub.commits[commit]:
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        content = hub.commits[commit][name]
        headers = {
            "X-Repo-Commit": commit,
            "X-Linked-Etag": f'"{etag_of(name, content)}"',
            "Location": f"/{repository}/stored/{commit}/{name}",
        }
        if is_large(name):
            headers["Location"] = hub.store_url + headers["Location"]
            headers["X-Linked-Size"] = len(content)
        self.reply(302 if is_large(name) else 307, {**headers, **hub.headers}, b"Redirecting")

    def send_file(self, name, content):
        hub = self.server.hub
        headers = {"ETag": f'"{etag_of(name, content)}"'}
        if not is_large(name):
            headers["X-Repo-Commit"] = self.path.split("/")[4]
        faults = hub.faults[name] if self.command == "GET" else []
        fault = faults.pop(0) if faults else None
        code = 200
        if self.headers["Range"] and fault != "no ranges":
            first = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
            code, content = 206, content[first:]
        headers["Content-Length"] = len(content)
        if fault == "damage":
            content = content[:-1] + bytes([content[-1] ^ 1])
        elif fault in ("cut", "stall"):
            content = content[: len(content) // 2]
        elif fault == "dead":
            content = b""
        with contextlib.suppress(ConnectionError):
            self.reply(code, {**headers, **hub.headers}, b"" if fault == "slow" else content)
            for piece in range(10 if fault == "slow" else 0):
                time.sleep(0.1)
                size = len(content)
                self.wfile.write(content[piece * size // 10 : (piece + 1) * size // 10])
        if fault in ("stall", "dead"):
            hub.closing.wait()
        self.close_connection = bool(fault)


class Hub:
    """One repository, as a context manager. Tests change these to make it misbehave:

    faults    for a file's name, what happens to its next downloads: "cut" or "stall" half way,
              "dead" at once, "slow", "damage" or "no ranges"
    statuses  answers to the next requests
    headers   replace those of a file
    gate      the token that it asks for
    lists     if cleared, it lists no files, like some mirrors
    silent    accepts connections and never answers
    """

    repository = "someone/stories"

    def __init__(self, tls=None):
        self.commits, self.refs, self.requests = {}, {}, []
        self.faults = collections.defaultdict(list)
        self.statuses, self.headers, self.gate, self.silent = [], {}, None, False
        self.lists = True
        self.closing = threading.Event()
        self._servers = []
        self.url = self._serve("hub", tls)
        self.store_url = self._serve("store", tls).replace("127.0.0.1", "localhost")

    def _serve(self, role, tls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self._servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    def publish(self, files, ref="main"):
        """Returns the new commit."""
        commit = hashlib.sha1(b"commit %d" % len(self.commits)).hexdigest()
        self.commits[commit], self.refs[ref] = files, commit
        return commit

    def downloads(self):
        """The names of the files that were downloaded."""
        names = {request.name for request in self.requests if request.method == "GET"}
        return sorted(name for name in names if not name.startswith("revision/"))

    def ranges(self, name):
        """The Range header of each download of a large file."""
        return [r.headers["Range"] for r in self.requests if (r.server, r.name) == ("store", name)]

    def close(self):
        self.closing.set()
        while self._servers:
            server = self._servers.pop()
            server.shutdown()
            server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
