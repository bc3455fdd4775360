"""The whole path on text that every Python has: the language reference behind `help()`."""

import contextlib
import re
import shlex
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from pydoc_data.topics import topics

from xlnet_ref.cli.main import main as xlnet_ref_main
from xlnet_ref.errors import XLNetError

Program = Callable[[Sequence[str]], int]

PRETRAINING_STEPS = 1000
SUBJECTS = {"debugger": "debugger", "string-methods": "strings", "types": "types"}  # topic: label
COMMANDS = """
xlnet-onnx pretrain corpus.txt --size tiny --vocab-size 1000 --steps {steps} --out lm
xlnet-onnx finetune classify train.tsv --from lm --steps {tuning_steps} --out classifier
xlnet-onnx export classifier classifier-bundle
xlnet-onnx verify classifier-bundle --against classifier --input dev.tsv
xlnet-ref evaluate classifier dev.tsv
xlnet-onnx evaluate classifier-bundle dev.tsv
xlnet-onnx classify classifier-bundle "Stop at the next breakpoint." "Return a copy in upper case."
xlnet-onnx export lm lm-bundle
xlnet-onnx fill lm-bundle "Return a copy of the <mask> with all the characters in upper case."
xlnet-onnx generate lm-bundle "If the object is" --max-new-tokens 24 --top-k 5 --seed 0
"""


def run_demo(xlnet_onnx_main: Program, folder: Path | None, steps: int | None) -> int:
    """Show each command, then run it. Stops at the first that fails, with its exit status."""
    if folder and folder.exists() and any(folder.iterdir()):
        raise XLNetError(f"{folder} already exists and is not empty. Choose another folder.")
    programs = {"xlnet-ref": xlnet_ref_main, "xlnet-onnx": xlnet_onnx_main}
    steps = steps or PRETRAINING_STEPS
    with tempfile.TemporaryDirectory(prefix="xlnet-demo-") as scratch:
        place = folder or Path(scratch)
        place.mkdir(parents=True, exist_ok=True)
        _write_data(place)
        print(
            "A tiny XLNet learns from Python's reference, then tells which page a sentence is on."
        )
        with contextlib.chdir(place):
            script = COMMANDS.format(steps=steps, tuning_steps=max(steps // 4, 1))
            for command in script.strip().splitlines():
                print(f"\n$ {command}", flush=True)
                program, *arguments = shlex.split(command)
                if status := programs[program](arguments):
                    return status
    return 0


def _write_data(folder: Path) -> None:
    documents = ["\n".join(_sentences(text)) for text in topics.values()]
    (folder / "corpus.txt").write_text("\n\n".join(documents), encoding="utf-8")
    labelled = [
        f"{sentence}\t{label}\n"
        for topic, label in SUBJECTS.items()
        for sentence in dict.fromkeys(_sentences(topics[topic]))
    ]
    training = [row for number, row in enumerate(labelled) if number % 5]
    for name, rows in {"train.tsv": training, "dev.tsv": labelled[::5]}.items():
        (folder / name).write_text("".join(["text\tlabel\n", *rows]), encoding="utf-8")


def _sentences(page: str) -> list[str]:
    """The prose alone, without headings, tables, grammar rules or markup."""
    paragraphs = (" ".join(re.sub(r'["*]', "", part).split()) for part in page.split("\n\n"))
    prose = (text for text in paragraphs if text[:1].isupper() and text.endswith("."))
    return [s for text in prose for s in re.split(r"(?<=\.) (?=[A-Z])", text) if len(s) > 30]
