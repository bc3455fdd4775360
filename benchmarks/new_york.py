"""The paper's example, "New York is a city", with both words of the name as targets.

    python benchmarks/new_york.py

The permutation model learns p(first) p(second | first), which is the true joint probability.
A masked language model learns p(first) p(second), which also gives us "New Francisco".
"""

import argparse
import math
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from xlnet_ref.call.backend import plain_segment
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.checkpoint.initial import initial_tensors
from xlnet_ref.checkpoint.names import to_tensors, to_tree
from xlnet_ref.spec import objectives
from xlnet_ref.spec.config import Run
from xlnet_ref.spec.losses import cross_entropy
from xlnet_ref.spec.masks import CONTEXT
from xlnet_ref.spec.model import loss_and_gradients
from xlnet_ref.training.optimizer import AdamW, lr_schedule

CITIES = [("New", "York"), ("New", "Delhi"), ("San", "Francisco"), ("Los", "Angeles")]
SENTENCES = [[*city, "is", "a", "city"] for city in CITIES]
WORDS = ["<mask>", *sorted({word for sentence in SENTENCES for word in sentence})]
TOKEN_BT = np.array([[WORDS.index(word) for word in sentence] for sentence in SENTENCES])
CONFIG = ModelConfig(
    vocab_size=len(WORDS),
    d_model=32,
    n_layer=2,
    n_head=2,
    d_head=16,
    d_inner=64,
    initializer_range=0.15,
    head="language",
)
NAMES = {"plm": "permutation", "mlm": "masked"}


def entropy(outcomes):
    return -sum(n / len(outcomes) * math.log(n / len(outcomes)) for n in Counter(outcomes).values())


def best_possible():
    """-log p(name | "is a city") in nats: the joint entropy, and the sum of the marginal ones."""
    return {"plm": entropy(CITIES), "mlm": sum(map(entropy, zip(*CITIES, strict=True)))}


def posed(objective, copies, rng):
    """Every sentence in both orders, `copies` times. Without `rng` both targets are `<mask>`."""
    text = plain_segment(np.tile(TOKEN_BT, (2 * copies, 1)))
    is_target_BT = np.indices(text.token_BT.shape)[1] < 2
    if objective == "plm":
        rank_BT = np.full(text.token_BT.shape, CONTEXT)
        rank_BT[:, :2] = np.repeat([[0, 1], [1, 0]], len(rank_BT) // 2, axis=0)
        return objectives.plm(text, rank_BT, is_target_BT)
    if rng is None:
        masked_BT = np.where(is_target_BT, 0, text.token_BT)
        return replace(text, token_BT=masked_BT, read_BN=text.read_BN[:, :2]), text.token_BT[:, :2]
    return objectives.mlm(
        text, is_target_BT, 0, rng.integers(1, len(WORDS), is_target_BT.shape), rng
    )


def learning_curve(objective, steps=300, seed=0):
    """(step, the exact mean of -log p(name | "is a city") over the corpus)."""
    rng = np.random.default_rng(seed)
    tensors = initial_tensors(CONFIG, rng)
    parameters, optimizer = to_tree(CONFIG, tensors), AdamW(tensors, weight_decay=0)

    def run(shown, labels):
        loss = partial(cross_entropy, label=labels)
        return loss_and_gradients(parameters, CONFIG, shown, None, None, loss, Run())

    curve = []
    for step in range(steps):
        gradients = to_tensors(CONFIG, run(*posed(objective, 4, rng)).gradients)
        optimizer.step(gradients, 5e-3 * lr_schedule(step, steps, 0.1, "linear"))
        if (steps - 1 - step) % 5 == 0:
            curve.append((step + 1, 2 * run(*posed(objective, 1, None)).loss))  # two targets
    return curve


def plot(curves, path):
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    for objective, curve in curves.items():
        (line,) = axes.plot(*zip(*curve, strict=True), label=f"{NAMES[objective]} LM")
        axes.axhline(best_possible()[objective], color=line.get_color(), linestyle=":")
    axes.set(xlabel="step", ylabel='-log p(name | "is a city")', ylim=(1, 4))
    axes.legend(title="dotted: the best possible")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", type=Path, help="a picture to write")
    args = parser.parse_args()
    curves = {objective: learning_curve(objective) for objective in NAMES}
    print("| Objective | Best possible | Reached |\n|---|---|---|")
    for objective, curve in curves.items():
        print(f"| {NAMES[objective]} | {best_possible()[objective]:.4f} | {curve[-1][1]:.4f} |")
    if args.plot:
        plot(curves, args.plot)


if __name__ == "__main__":
    main()
