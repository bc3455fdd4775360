"""A label that needs two facts from neighbouring windows: learned with memory, and not without.

    python benchmarks/two_facts.py

Each half of a text names a colour among filler words, and the label says whether they are the
same. Without memory a text's logits are a sum of one term for each half, which cannot say that.
"""

import argparse
import tempfile
from unittest import mock

import numpy as np

import xlnet_ref
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.text.tokenizer.training import train_tokenizer

COLOURS, FILLERS = ["red", "blue"], ["cat", "dog", "hen", "owl"]
HALF = 6  # words, each one token
CONFIG = {"n_layer": 1, "d_model": 32, "n_head": 4, "d_inner": 64, "initializer_range": 0.15}


def examples(count, red, rng):
    for _ in range(count):
        colours = rng.choice(COLOURS, 2, p=[red, 1 - red])
        words = rng.choice(FILLERS, (2, HALF)).astype(object)
        words[[0, 1], rng.integers(HALF, size=2)] = colours
        yield " ".join(words.flat), "same" if colours[0] == colours[1] else "different"


def accuracy(*, memory, steps=150, seed=0):
    rng = np.random.default_rng(seed)
    # With even odds neither colour alone would say anything, and learning would be slow to start.
    training, held_out = list(examples(1000, 0.7, rng)), list(examples(400, 0.5, rng))
    tokenizer = train_tokenizer((text for text, _ in training), 64)
    assert len(tokenizer.ids(training[0][0])) == 2 * HALF
    # No option turns XLNet's memory off, so the comparison has it read windows as a BERT does.
    with tempfile.TemporaryDirectory() as out, mock.patch.object(ModelConfig, "has_memory", memory):
        trained = xlnet_ref.finetune(
            "classify",
            training,
            eval=held_out,
            config=CONFIG,
            tokenizer=tokenizer,
            window=HALF + 2,
            steps=steps,
            learning_rate=5e-3,
            dropout=0,
            seed=seed,
            out=out,
            quiet=True,
        )
    return trained.measures["accuracy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    seeds = parser.parse_args().seeds
    print("| Windows are read | Held-out accuracy, by seed |\n|---|---|")
    for memory in (True, False):
        found = ", ".join(f"{accuracy(memory=memory, seed=seed):.3f}" for seed in seeds)
        print(f"| {'with' if memory else 'without'} memory | {found} |")


if __name__ == "__main__":
    main()
