"""What must not cross a fork, which leaves all other threads behind."""

import os
import threading
from typing import Any


class ProcessLock:
    """A lock that is free in a forked child, even if one of the parent's threads held it."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *_: Any) -> None:
        self._by_process[os.getpid()].release()


# onnxruntime holds locks of its own while it opens a graph, so a fork waits until that is done.
OPENING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=OPENING.acquire, after_in_parent=OPENING.release, after_in_child=OPENING.release
    )
