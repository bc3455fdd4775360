import argparse
import os
import sys
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import openvino
from threadpoolctl import threadpool_limits

from . import decoding, inference, processes, report, training
from .models import THREADS, Workspace

BESIDE_PEERS = {
    "classify": inference.classification,
    "standalone": inference.standalone,
    "long": inference.long_text,
    "file": inference.sentence_file,
    "generate": decoding.generation,
    "start": processes.first_answer,
    "forward": inference.numpy_forward,
}
COSTS = {
    "prompt": decoding.long_prompt,
    "fill": decoding.filling,
    "beams": decoding.beams,
    "ids": inference.tokenizer_graph,
}
TRAINING = {"train": training.training_steps}
MEMORY = {
    "memory": partial(processes.memory_table, name="base"),
    "large": partial(processes.memory_table, name="large"),
    "long": processes.long_text_memory,
    "train": training.memory_table,
}
SECTIONS = list(BESIDE_PEERS | COSTS | TRAINING | MEMORY)
PACKAGES = ("onnxruntime", "numpy", "torch", "transformers", "openvino", "nncf")

parser = argparse.ArgumentParser("python -m benchmarks.speed")
parser.add_argument("tokenizer", type=Path, help="a folder with xlnet-base-cased's spiece.model")
parser.add_argument("sentences", type=Path, help="SST-2's dev file")
parser.add_argument("--work", type=Path, default=Path("build/speed"), help="keeps 3 GB of models")
parser.add_argument("--only", nargs="+", choices=SECTIONS, help="default: all but large")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--small", action="store_true", help="tiny models, to try the benchmark")
parser.add_argument("--chart", type=Path, help="a PNG or SVG file to draw")
parser.add_argument("--record", action="store_true", help="keep the ratios, for later runs")
args = parser.parse_args()
if args.small and args.record:
    parser.error("only the base shape's ratios are recorded: leave out --small or --record")

if pinned := {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
    sys.exit(f"Unset {' and '.join(sorted(pinned))}: they slow NumPy down.")
threadpool_limits(THREADS)
folder = args.work / "small" if args.small else args.work
folder.mkdir(parents=True, exist_ok=True)
workspace = Workspace(folder, args.tokenizer, args.sentences, args.small)
wanted, start = args.only or set(SECTIONS) - {"large"}, time.perf_counter()


def measured(section, describe):
    """Its results, each also shown on standard error as it comes."""
    for result in section:
        print(f"[{time.perf_counter() - start:3.0f} s] {describe(result)}", file=sys.stderr)
        yield result


def rows_of(sections):
    runs = (run(workspace, args.rounds) for name, run in sections.items() if name in wanted)
    return [row for run in runs for row in measured(run, report.progress_line)]


# Memory comes first, as it exports the bundles that the other sections use.
memory = [list(measured(run(workspace), str)) for name, run in MEMORY.items() if name in wanted]
rows, costs, steps = map(rows_of, (BESIDE_PEERS, COSTS, TRAINING))
print(", ".join(f"{name} {version(name)}" for name in PACKAGES))
for table, found in (
    (report.peer_table, rows),
    (report.cost_table, costs),
    (report.peer_table, steps),
):
    if found:
        print("", *table(found), sep="\n")
for lines in memory:
    print("", *lines, sep="\n")
about = partial(openvino.Core().get_property, "CPU")
cpu = f"{about('FULL_DEVICE_NAME').strip()} ({', '.join(about('OPTIMIZATION_CAPABILITIES'))})"
if not args.small:
    print("", *report.falls(rows + costs + steps, cpu), sep="\n")
if args.record:
    report.record(rows + costs + steps, cpu)
if args.chart and rows:
    report.draw(rows, args.chart)
