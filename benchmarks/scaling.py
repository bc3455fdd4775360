"""Does ten times the input cost ten times the time, in bounded memory?

    python benchmarks/scaling.py [--tokens 100000] [--rows 50000]

Each figure is a task command on a tiny random model, in a process of its own, after a warm-up.
Memory is the process's peak resident size, which only Linux reports this way.
"""

import argparse
import contextlib
import importlib
import os
import re
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

PROGRAMS = {"NumPy": "xlnet_ref.cli.main", "onnxruntime": "xlnet_onnx.cli"}
HEADS = {"classify": "sequence", "embed": "sequence", "tag": "token", "score": "language"}
SIZES = {"d_model": 64, "n_layer": 2, "n_head": 2, "d_head": 32, "d_inner": 256, "mem_len": 128}


def measure(program: str, task: str, model: str, warm_up: str, file: str) -> None:
    main = importlib.import_module(program).main
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        for path in (warm_up, file):
            start = time.perf_counter()
            if status := main([task, model, "--input", path, "--format", "text", "--json"]):
                sys.exit(status)
            seconds = time.perf_counter() - start
    # getrusage would count the parent's memory too.
    peak = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    print(seconds, int(peak) / 1024)


def prepare(folder: Path, tokens: int, rows: int) -> None:
    """Write a checkpoint and a bundle for each head, and the inputs at both sizes."""
    # Imported here, so that a measured process holds only what its own program loads.
    from pydoc_data.topics import topics

    import numpy as np

    import xlnet_onnx
    from xlnet_ref import Model
    from xlnet_ref.checkpoint.config import ModelConfig
    from xlnet_ref.checkpoint.contents import Checkpoint
    from xlnet_ref.checkpoint.initial import initial_tensors
    from xlnet_ref.text.tokenizer.training import train_tokenizer

    lines = [line for line in "\n".join(topics.values()).splitlines() if len(line.split()) > 3]
    tokenizer = train_tokenizer(lines, 2000)
    for head in set(HEADS.values()):
        config = ModelConfig(**SIZES, vocab_size=len(tokenizer), head=head)
        tensors = initial_tensors(config, np.random.default_rng(0))
        Model(Checkpoint(config, tensors, tokenizer)).save(folder / f"NumPy-{head}")
        xlnet_onnx.export(folder / f"NumPy-{head}", folder / f"onnxruntime-{head}")
    ids = [id_ for id_ in tokenizer.ids(" ".join(lines)) if id_ != tokenizer.unk_id]
    for count in (1000, tokens // 10, tokens):
        (folder / f"{count}-tokens").write_text(
            tokenizer.decode(islice(cycle(ids), count)), "utf-8"
        )
    for count in (rows // 10, rows):
        (folder / f"{count}-rows").write_text("\n".join(islice(cycle(lines), count)), "utf-8")


def run(folder: Path, backend: str, task: str, file: str) -> tuple[float, float]:
    paths = (folder / name for name in (f"{backend}-{HEADS[task]}", "1000-tokens", file))
    command = [sys.executable, __file__, "--measure", PROGRAMS[backend], task, *paths]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    seconds, megabytes = map(float, result.stdout.split())
    return seconds, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=100_000, help="in the longer document")
    parser.add_argument("--rows", type=int, default=50_000, help="in the longer file")
    parser.add_argument("--measure", nargs=5, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure(*args.measure)
    cases = [*((task, "tokens", args.tokens) for task in HEADS), ("classify", "rows", args.rows)]
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch), args.tokens, args.rows)
        print("| Task | Input | Backend | Seconds | Ratio | Peak MB |\n|---|---|---|---|---|---|")
        for task, unit, count in cases:
            for backend in PROGRAMS:
                (short, low), (long, high) = (
                    run(Path(scratch), backend, task, f"{n}-{unit}") for n in (count // 10, count)
                )
                print(
                    f"| {task} | {count // 10:,} to {count:,} {unit} | {backend} | {short:.2f} to "
                    f"{long:.2f} | {long / short:.1f} | {low:.0f} to {high:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
