"""HTTP for the tests: the standard library's client, and bare sockets for what no client sends."""

import contextlib
import http.client
import json
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from support.program import wait_until


def _strict_json(text):
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    content: bytes

    @property
    def json(self):
        return _strict_json(self.content)

    @property
    def refusal(self):
        return self.status, self.json["error"]["code"]

    @property
    def events(self):
        """The data of a stream's events, with the closing [DONE] as text."""
        assert self.headers.get_content_type() == "text/event-stream", self
        assert self.content.endswith(b"\n\n")
        lines = self.content.decode().splitlines()
        data = [line.removeprefix("data: ") for line in lines if line.startswith("data: ")]
        return [text if text == "[DONE]" else _strict_json(text) for text in data]


def finish(response):
    """Reads the rest of one of http.client's responses."""
    with response:
        return Response(response.status, response.headers, response.read())


def read_response(connection):
    """From a bare socket."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    return finish(response)


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionError:
        return True


class Web:
    """A server's HTTP side. `tls` is an ssl.SSLContext."""

    def __init__(self, url, key=None, tls=None):
        parts = urlsplit(url)
        self.url, self.address, self.tls = url, (parts.hostname, parts.port), tls
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}

    def send(self, path, body=None, method=None, headers=None):
        """Returns the connection. A dict or list goes as JSON, and an iterator in chunks."""
        if self.tls:
            connection = http.client.HTTPSConnection(*self.address, timeout=120, context=self.tls)
        else:
            connection = http.client.HTTPConnection(*self.address, timeout=120)
        content = json.dumps(body) if isinstance(body, dict | list) else body
        method = method or ("GET" if body is None else "POST")
        connection.request(method, path, content, self.headers | (headers or {}))
        return connection

    def __call__(self, *arguments, **options):
        with contextlib.closing(self.send(*arguments, **options)) as connection:
            return finish(connection.getresponse())

    def ok(self, *arguments, **options):
        response = self(*arguments, **options)
        assert response.status == 200, response
        return response.json

    def connect(self, receive_buffer=None):
        """A bare socket."""
        connection = socket.socket()
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.settimeout(120)
        connection.connect(self.address)
        return connection

    def post(self, path, body, version="1.1"):
        """The bytes of a request."""
        content = json.dumps(body).encode()
        headers = {"Host": "localhost", "Content-Length": len(content), **self.headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"POST {path} HTTP/{version}\r\n{head}\r\n".encode() + content


def await_idle(client):
    """Until the server of this ZeroMQ client holds nothing."""

    def idle():
        status = client.call("status")
        busy = ("requests_open", "queued_sequences", "running", "waiting")
        return not any(map(status.get, busy)) and status["blocks_free"] == status["blocks_total"]

    wait_until(idle, "every block to be free")
