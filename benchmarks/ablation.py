"""The paper's ablation table at a small scale: pretrain on WikiText-2, fine-tune on SST-2.

    python benchmarks/ablation.py DATA

DATA holds wikitext2/{valid,test}.txt and sst2/{train,dev,test}.tsv. Each finished run is added
to the results file at once, and runs that are already there are not repeated.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from itertools import chain
from pathlib import Path

import xlnet_ref
from xlnet_ref.files.readers import read_labelled
from xlnet_ref.text.vocabulary import train_tokenizer
from xlnet_ref.training.corpus import corpus_lines

VOCABULARY = 4000
VARIANTS = {
    "no pretraining": None,
    # `pretrain` starts from larger weights than `finetune`. This row has those, and no training.
    "no pretraining, larger weights": {"steps": 1, "learning_rate": 1e-12},
    "XLNet (plm)": {},
    "masked LM (mlm)": {"objective": "mlm"},
    "left to right (ar)": {"objective": "ar"},
    "plm, no memory": {"mem_len": 0},
    "plm, no spans": {"spans": False},
    "plm, no bidirectional data": {"bi_data": False},
    "plm, next-sentence prediction": {"next_sentence": True},
}


def one_run(variant, seed, steps, corpus, sst2, tokenizer, work):
    began, pretraining = time.process_time(), None
    common = {"seed": seed, "overwrite": True, "quiet": True}
    start = {"size": "tiny", "tokenizer": tokenizer}
    if (options := VARIANTS[variant]) is not None:
        options = {"steps": steps, "dropout": 0, "learning_rate": 5e-3} | options
        trained = xlnet_ref.pretrain(corpus, out=work / "lm", **start, **options, **common)
        start, pretraining = {"source": trained.model}, trained.measures
    tuning = {"epochs": 3, "dropout": 0.1, "learning_rate": 1e-3, "out": work / "sst2"}
    model = xlnet_ref.finetune("classify", sst2 / "train.tsv", **start, **tuning, **common).model
    return {
        "variant": variant,
        "seed": seed,
        "steps": steps,
        "pretraining": pretraining,
        **{split: model.evaluate(sst2 / f"{split}.tsv")["accuracy"] for split in ("dev", "test")},
        "cpu_seconds": round(time.process_time() - began, 1),
    }


def table(runs):
    def spread(values, digits):
        deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.{digits}f}{deviation}" if values else ""

    lines = [
        "| Pretraining | Seeds | Dev, % | Test, % | Held-out loss | Unigram loss | CPU seconds |",
        "|---|---|---|---|---|---|---|",
    ]
    for variant in VARIANTS:
        if own := [run for run in runs if run["variant"] == variant]:
            results = [run["pretraining"] for run in own if run["pretraining"]]
            cells = [
                *(spread([100 * run[split] for run in own], 1) for split in ("dev", "test")),
                spread([result["held_out_loss"] for result in results], 2),
                spread([result["unigram_loss"] for result in results[:1]], 2),
                f"{statistics.mean(run['cpu_seconds'] for run in own):.0f}",
            ]
            lines.append(f"| {variant} | {len(own)} | {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(runs, path):
    from matplotlib.figure import Figure

    figure = Figure((8, 3.4), layout="constrained")
    for axes, split in zip(figure.subplots(1, 2, sharey=True), ("dev", "test"), strict=True):
        for row, variant in enumerate(VARIANTS):
            if scores := [100 * run[split] for run in runs if run["variant"] == variant]:
                axes.plot(scores, [-row] * len(scores), "o", color="C0", alpha=0.5)
                axes.plot(statistics.mean(scores), -row, "|", color="black", markersize=14)
        axes.set_yticks([-row for row in range(len(VARIANTS))], VARIANTS)
        axes.set_xlabel(f"SST-2 {split} accuracy, %")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=1000, help="of each pretraining")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=Path("ablation.jsonl"))
    parser.add_argument("--plot", type=Path, help="a picture to write")
    args = parser.parse_args()
    corpus = [args.data / "wikitext2" / name for name in ("valid.txt", "test.txt")]
    sst2 = args.data / "sst2"
    lines = args.results.read_text().splitlines() if args.results.exists() else []
    runs = [run for run in map(json.loads, lines) if run["steps"] == args.steps]
    done = {(run["variant"], run["seed"]) for run in runs}
    todo = [(v, seed) for seed in args.seeds for v in VARIANTS if (v, seed) not in done]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        if todo:  # every row has the same vocabulary, which has to suit both kinds of text
            reviews = (example.text for example in read_labelled(sst2 / "train.tsv"))
            tokenizer = train_tokenizer(chain(corpus_lines(corpus), reviews), VOCABULARY)
        for variant, seed in todo:
            runs.append(one_run(variant, seed, args.steps, corpus, sst2, tokenizer, work))
            print(json.dumps(runs[-1]), file=sys.stderr, flush=True)
            with args.results.open("a") as file:
                file.write(json.dumps(runs[-1]) + "\n")
    print(table(runs))
    if args.plot:
        plot(runs, args.plot)


if __name__ == "__main__":
    main()
