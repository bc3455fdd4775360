"""Servers on loopback, and callers that take little of the processor from them."""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

SECONDS = 240  # after which any one load is given up


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def post(self, path: str, inputs: object, **parameters: object) -> float:
        """The seconds until it has answered."""
        body = json.dumps({"inputs": inputs, "parameters": parameters})
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=SECONDS)) as connection:
            began = time.perf_counter()
            connection.request("POST", path, body, {"Content-Type": "application/json"})
            answer = (response := connection.getresponse()).read()
            assert response.status == 200, answer
            return time.perf_counter() - began

    def megabytes(self, which: str = "VmRSS") -> float:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(which)) / 1e3


@contextmanager
def started(*arguments: object) -> Iterator[Server]:
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if line.startswith("Serving on http://127.0.0.1:"):
                    yield Server(process.pid, int(line.rpartition(":")[2]))
                    return
                print(line, end="", file=sys.stderr)
            sys.exit(f"{arguments[0]} did not start.")
        finally:
            process.kill()


@dataclass(frozen=True)
class Reply:
    text: str
    status: int
    seconds: float
    body: bytes


@dataclass(frozen=True)
class Load:
    replies: list[Reply]
    seconds: float

    def count(self, status: int) -> int:
        return sum(reply.status == status for reply in self.replies)

    @property
    def rate(self) -> float:
        return self.count(200) / self.seconds

    def milliseconds(self, percentile: float, status: int = 200) -> float:
        seconds = [reply.seconds for reply in self.replies if reply.status == status]
        return 1e3 * float(np.percentile(seconds, percentile))

    def __add__(self, other: "Load") -> "Load":
        return Load(self.replies + other.replies, self.seconds + other.seconds)


async def _caller(server: Server, texts: Iterator[str], replies: list[Reply]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    for text in texts:
        body, began = json.dumps({"inputs": text}).encode(), time.perf_counter()
        head = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        words = (await reader.readuntil(b"\r\n\r\n")).lower().split()
        answer = await reader.readexactly(int(words[words.index(b"content-length:") + 1]))
        replies.append(Reply(text, int(words[1]), time.perf_counter() - began, answer))
    writer.close()


def load(server: Server, texts: Iterable[str], callers: int, beside: str | None = None) -> Load:
    """Each caller sends the next text once it has its answer. `beside` is sent, and left."""

    async def run() -> Load:
        replies, remaining, beside_replies = [], iter(texts), []
        other = asyncio.create_task(_caller(server, iter([beside] * bool(beside)), beside_replies))
        await asyncio.sleep(1 if beside else 0)
        began = time.perf_counter()
        async with asyncio.timeout(SECONDS):
            await asyncio.gather(*(_caller(server, remaining, replies) for _ in range(callers)))
        assert not beside_replies, "the long text did not last for the whole load"
        other.cancel()
        return Load(replies, time.perf_counter() - began)

    return asyncio.run(run())
