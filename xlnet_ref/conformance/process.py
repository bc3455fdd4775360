"""A port in any language, as a process that answers requests: see docs/conformance.md."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint.safetensors_file import read_tensors, write_tensors
from ..errors import XLNetError, option_name
from .cases import Arrays
from .port import PortLostError

MAX_LINE = 2**20  # bytes
GRADIENT = "gradient/"


class CommandError(Exception):
    """The command answered with an error, or left out a result."""


@dataclass
class _Results:
    arrays: Arrays
    mems: Path | None

    @property
    def gradients(self) -> Arrays:
        return {name.removeprefix(GRADIENT): x for name, x in self.arrays.items() if "/" in name}

    def __getattr__(self, name: str) -> Any:
        if name not in self.arrays:
            raise CommandError(f"the outputs have no {name}, only: {', '.join(self.arrays):.100}")
        return self.arrays[name]


class PortProcess:
    def __init__(self, process: subprocess.Popen[bytes], scratch: Path, timeout: float) -> None:
        self._process, self._scratch, self._timeout = process, scratch, timeout
        self._numbers, self._lost = count(), ""

    def load(self, folder: Path) -> "_ProcessModel":
        return _ProcessModel(self, folder)

    def call(self, folder: Path, keywords: dict[str, Any], further: dict[str, Any]) -> _Results:
        number, mems, keeps = (
            next(self._numbers),
            keywords.pop("mems", None),
            "use_mems" in keywords,
        )
        inputs, outputs = (self._scratch / f"{number}.{x}.safetensors" for x in ("in", "out"))
        arrays = {name: np.asarray(x) for name, x in keywords.items() if name != "use_mems"}
        write_tensors(inputs, {name: _widened(value) for name, value in arrays.items()})
        memory = self._scratch / f"{number}.memory" if keeps else None
        files = {"inputs": inputs, "outputs": outputs, "memory_in": mems, "memory_out": memory}
        paths = {name: str(path) for name, path in ({"model": folder} | files).items() if path}
        answer = self._exchange(paths | further)
        if "unsupported" in answer:
            raise NotImplementedError(answer["unsupported"])
        if "error" in answer:
            raise CommandError(answer["error"])
        try:
            return _Results(read_tensors(outputs)[0], memory)
        except XLNetError as error:
            cause = f"they cannot be read: {error}" if outputs.exists() else "wrote no file there."
            raise self._lose(f'It answered "ok" for the outputs, but {cause}') from None

    def _exchange(self, request: dict[str, Any]) -> dict[str, Any]:
        if self._lost:
            raise PortLostError(self._lost)
        process, lines = self._process, list[bytes]()

        def talk() -> None:  # on a thread, as both writing and reading can block
            assert process.stdin and process.stdout
            with suppress(OSError):  # if it has ended, what it printed may still say why
                process.stdin.write(json.dumps(request, ensure_ascii=False).encode() + b"\n")
                process.stdin.flush()
            lines.append(process.stdout.readline(MAX_LINE))

        (thread := threading.Thread(target=talk, daemon=True)).start()
        thread.join(self._timeout)
        if not lines:
            raise self._lose(
                f"It gave no answer within {self._timeout:g} seconds. End each answer with a "
                f"newline and flush it, or raise {option_name('timeout')}."
            )
        if not lines[0]:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            ending = "closed its output" if process.poll() is None else "ended"
            status = "" if process.poll() is None else f" with status {process.returncode}"
            raise self._lose(
                f"It {ending}{status}, and did not answer. It must keep reading lines."
            )
        with suppress(ValueError, RecursionError):
            answer = json.loads(lines[0])
            if isinstance(answer, dict) and (
                answer.get("ok") is True or answer.keys() & {"unsupported", "error"}
            ):
                return answer
        raise self._lose(
            f"It printed {lines[0].decode(errors='replace').strip()!r:.80}. Answer with "
            '{"ok": true}, {"unsupported": WHY} or {"error": WHAT}, and log to standard error.'
        )

    def _lose(self, reason: str) -> PortLostError:
        self._lost = reason
        return PortLostError(reason)


@dataclass
class _ProcessModel:
    process: PortProcess
    folder: Path
    supports_dropout = True  # one that does not will say so

    def __call__(self, **keywords: Any) -> _Results:
        return self.process.call(self.folder, keywords, {})

    def loss_and_gradients(self, dropout_rng: Any = None, **keywords: Any) -> _Results:
        if dropout_rng is None:
            return self.process.call(self.folder, keywords, {"gradients": True})
        del keywords["labels"]  # the probes of dropout read only the logits
        seed = int(dropout_rng.integers(2**31))
        return self.process.call(self.folder, keywords, {"dropout_seed": seed})


def _widened(value: Any) -> Any:
    return value.astype(np.float64 if value.dtype.kind == "f" else np.int64)


@contextmanager
def started(command: Sequence[str], timeout: float) -> Iterator[PortProcess]:
    """The command's process. It ends with the block, and so do any that it has started."""
    try:
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
    except (OSError, ValueError) as error:
        raise XLNetError(
            f"Cannot start {command[0]}: {getattr(error, 'strerror', error)}. After --, write the "
            "program and then its arguments."
        ) from None
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            yield (port := PortProcess(process, Path(scratch), timeout))
            if not port._lost and process.stdin:
                with suppress(OSError, subprocess.TimeoutExpired):
                    process.stdin.close()
                    process.wait(2)
        finally:
            with suppress(OSError):
                if sys.platform == "win32":
                    process.kill()
                else:
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()
