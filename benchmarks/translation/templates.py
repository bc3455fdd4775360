"""Teach the translator random orders too, and let both models fill in blanked words.

    python -m benchmarks.translation.templates DATA

It starts from the model that `python -m benchmarks.translation` left in --out.
"""

import argparse
from pathlib import Path

import xlnet_onnx

from . import multi30k

FURTHER = {"size": None, "random_orders": 0.5, "epochs": 8, "learning_rate": 2e-3, "threads": 1}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("build/translation"))
    args = parser.parse_args()
    train, test = multi30k.pairs(args.data, "train"), multi30k.pairs(args.data, "test")
    run = {"source": args.out / "mini", "out": args.out / "mixed", "resume": True}
    xlnet_onnx.finetune("seq2seq", train, **run, **multi30k.RECIPE | FURTHER)
    print("| Model | Test BLEU | Blanked words, greedy, % | With 4 beams, % |\n|---|--:|--:|--:|")
    for name, title in ("mini", "Left to right"), ("mixed", "Then half in random orders"):
        xlnet_onnx.export(args.out / name, args.out / f"{name}-bundle", overwrite=True)
        engine = xlnet_onnx.load(args.out / f"{name}-bundle", threads=1)
        found = [multi30k.scores(multi30k.translate(engine, test), test)["bleu"]]
        found += [multi30k.blank_accuracy(engine, test, beams) for beams in (1, 4)]
        print(f"| {title} |", " | ".join(f"{x:.1f}" for x in found), "|")


if __name__ == "__main__":
    main()
