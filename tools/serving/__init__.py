"""What the server's benchmarks and tests share: starting one, and plain HTTP to it."""

import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

CHAT = "/v1/chat/completions"

_PATIENCE_S = 900


@dataclass(frozen=True)
class Server:
    port: int
    process: psutil.Process

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def runner(self) -> psutil.Process:
        return next(child for child in self.process.children() if child.name() == "firmware")

    def send(self, path: str, body: Any = None, **headers: str) -> http.client.HTTPConnection:
        """A body that is not bytes is sent as JSON. Without one, it is a GET."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=_PATIENCE_S)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": "application/json"} | headers
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def ask(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        with closing(self.send(path, body, **headers)) as connection:
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def stream(self, path: str, body: dict[str, Any]) -> Iterator[Any]:
        with closing(self.send(path, body | {"stream": True})) as connection:
            for line in (response := connection.getresponse()):
                if response.status != 200:
                    raise RuntimeError(line.decode())
                if line.startswith(b"data: {"):
                    yield json.loads(line[6:])


@contextmanager
def serving(folder: object, *options: object, python: str = sys.executable) -> Iterator[Server]:
    words = "-m", "edgellm", "serve", folder, "--listen", 0, *options
    with started([python, *map(str, words)]) as server:
        yield server


@contextmanager
def started(command: Sequence[str]) -> Iterator[Server]:
    """A program that says on which port of this machine it listens."""
    with tempfile.NamedTemporaryFile("a+") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            while not (
                found := re.search(
                    r"http://127.0.0.1:(\d+)\D",
                    said := Path(log.name).read_text("utf-8", "replace"),
                )
            ):
                if process.poll() is not None:
                    raise RuntimeError(f"The server ended:\n{said}")
                time.sleep(0.1)
            yield Server(int(found[1]), psutil.Process(process.pid))
        finally:
            process.terminate()
            process.wait()
