"""One planted fault."""

from dataclasses import dataclass
from pathlib import Path

from .parts import file_of


@dataclass(frozen=True)
class Mutant:
    name: str
    module: str
    start: int  # `text` replaces the characters from `start` to `stop`
    stop: int
    text: str
    function: str = ""  # the qualified name of the function whose body changes, if any

    @property
    def file(self) -> Path:
        return file_of(self.module)

    def source(self) -> str:
        original = self.file.read_text()
        return original[: self.start] + self.text + original[self.stop :]
