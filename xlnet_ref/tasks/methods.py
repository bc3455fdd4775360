"""The task methods that the NumPy model and the engine share."""

from ..call.backend import Backend
from ..text.tokenizer import Tokenizer


class Tasks:
    _backend: Backend

    @property
    def tokenizer(self) -> Tokenizer:
        return self._backend.tokenizer
