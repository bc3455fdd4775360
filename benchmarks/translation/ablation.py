"""Short runs that each change one thing: relative segments, or the order of prediction.

    python -m benchmarks.translation.ablation DATA

Each finished run is added to the results file at once, and is not repeated. The runs take a core
each, and are measured on the validation set.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
from functools import partial
from pathlib import Path

import xlnet_onnx
from xlnet_ref.text.tokenizer.training import train_tokenizer

from . import multi30k

VARIANTS = {
    "Left to right": {},
    "Left to right, without segments": {"segment_ids": False},
    "A quarter in random orders": {"random_orders": 0.25},
    "All in random orders": {"random_orders": 1.0},
}
COLUMNS = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "greedy_blanks": "Blanked words, greedy, %",
    "blanks": "With 4 beams, %",
}


def one_run(data, tokenizer, epochs, which):
    (variant, seed), validation = which, multi30k.pairs(data, "val")
    options = multi30k.RECIPE | VARIANTS[variant] | {"epochs": epochs, "seed": seed, "threads": 1}
    manner = tokenizer.manner.with_segment_ids(options.pop("segment_ids", True))
    with tempfile.TemporaryDirectory() as name:
        model, bundle = Path(name, "model"), Path(name, "bundle")
        options |= {"tokenizer": tokenizer.with_settings(manner), "out": model, "quiet": True}
        xlnet_onnx.finetune("seq2seq", multi30k.pairs(data, "train"), **options)
        xlnet_onnx.export(model, bundle)
        engine = xlnet_onnx.load(bundle, threads=1)
        found = multi30k.scores(multi30k.translate(engine, validation), validation)
        found["greedy_blanks"] = multi30k.blank_accuracy(engine, validation, 1)
        found["blanks"] = multi30k.blank_accuracy(engine, validation, 4)
    rounded = {name: round(value, 2) for name, value in found.items()}
    return {"variant": variant, "seed": seed, "epochs": epochs, **rounded}


def table(runs):
    def spread(values):
        deviation = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.1f}{deviation}"

    yield f"| Training | Seeds | {' | '.join(COLUMNS.values())} |"
    yield "|---" + "|--:" * (1 + len(COLUMNS)) + "|"
    for variant in VARIANTS:
        if own := [run for run in runs if run["variant"] == variant]:
            cells = (spread([run[key] for run in own]) for key in COLUMNS)
            yield f"| {variant} | {len(own)} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--results", type=Path, default=Path("build/translation/ablation.jsonl"))
    args = parser.parse_args()
    args.results.parent.mkdir(parents=True, exist_ok=True)
    lines = args.results.read_text().splitlines() if args.results.exists() else []
    runs = [run for run in map(json.loads, lines) if run["epochs"] == args.epochs]
    done = {(run["variant"], run["seed"]) for run in runs}
    todo = [(v, seed) for seed in args.seeds for v in VARIANTS if (v, seed) not in done]
    texts = (text for pair in multi30k.pairs(args.data, "train") for text in pair)
    run = partial(one_run, args.data, train_tokenizer(texts, 5000), args.epochs)
    with multiprocessing.get_context("spawn").Pool(args.workers) as pool:
        for found in pool.imap_unordered(run, todo):
            runs.append(found)
            with args.results.open("a") as file:
                file.write(json.dumps(found) + "\n")
    print("\n".join(table(runs)))


if __name__ == "__main__":
    main()
