"""One planted fault."""

from dataclasses import dataclass
from pathlib import Path

SPEC = Path("xlnet_ref/spec")  # relative: the audit's processes run inside the copy
EXPORT = Path("export/xlnet_onnx")


def is_graph(module: str) -> bool:
    return module.startswith("graph/")


def file_of(module: str) -> Path:
    return (EXPORT if is_graph(module) else SPEC) / f"{module}.py"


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
