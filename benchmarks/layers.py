"""What `finetune --layers` costs in accuracy on SST-2, and what it gains in speed.

    python -m benchmarks.layers sst2

The folder holds train.tsv and dev.tsv. The models stay in --out, for a second run.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

import xlnet_onnx
from xlnet_ref.text.readers import read_labelled

from .speed.timing import interleave

MODEL = "sentence-transformers/all-MiniLM-L12-v2"
DEPTHS, PRECISIONS, SEEDS = (12, 8, 6, 4), ("fp32", "int8"), (0, 1, 2)
RECIPE = {"epochs": 1, "learning_rate": 1e-4, "quiet": True}


def bundle(data, out, layers, seed, precision, threads=None):
    run, path = out / f"{layers}-{seed}", out / f"{layers}-{seed}-{precision}"
    if not path.exists():
        options = RECIPE | {"layers": layers, "seed": seed, "threads": threads}
        resume = {"resume": True} if run.exists() else {}
        xlnet_onnx.finetune(
            "classify", data / "train.tsv", source=MODEL, out=run, **options, **resume
        )
        texts = (row.text for row in read_labelled(data / "train.tsv"))
        xlnet_onnx.export(run, path, precision, texts=[next(texts) for _ in range(200)])
    return path


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.layers", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("build/layers"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    dev, accuracies, works = args.data / "dev.tsv", {}, {}
    texts = [row.text for row in read_labelled(dev)]
    for key in ((layers, precision) for layers in DEPTHS for precision in PRECISIONS):
        paths = [bundle(args.data, args.out, key[0], seed, key[1]) for seed in SEEDS]
        engines = [xlnet_onnx.load(path, threads=2) for path in paths]
        accuracies[key] = [100 * engine.evaluate(dev)["accuracy"] for engine in engines]
        works[key] = partial(engines[0].classify, texts)
    seconds = {key: statistics.median(x) for key, x in interleave(works, 5).items()}
    print("| Layers | Accuracy, float32 | Accuracy, int8 | Speed, float32 | Speed, int8 |")
    print("|--:" * 5 + "|")
    for layers in DEPTHS:
        found = [accuracies[layers, precision] for precision in PRECISIONS]
        cells = [f"{statistics.mean(x):.1f} ± {statistics.stdev(x):.1f}" for x in found]
        cells += [f"{seconds[12, 'fp32'] / seconds[layers, each]:.2f}" for each in PRECISIONS]
        print(f"| {layers} |", " | ".join(cells), "|")
    print(f"\nA speed of 1 is {len(texts) / seconds[12, 'fp32']:.0f} sentences a second.")


if __name__ == "__main__":
    main()
