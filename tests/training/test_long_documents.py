"""A text of several windows is trained as the tasks will read it."""

import numpy as np
import pytest

from benchmarks import two_facts
from tests.models import random_checkpoint
from tests.training.runs import THINGS, gradients
from xlnet_ref import Model
from xlnet_ref.text.readers import Choices, Labelled, Tagged
from xlnet_ref.training.data.batches import ExampleBatches
from xlnet_ref.training.data.examples import ExampleEncoder

WINDOW = 16
TEXTS = [
    " ".join((THINGS * 6)[start:][:count]) for start, count in [(0, 40), (1, 40), (0, 21), (0, 3)]
]
OPTIONS = ("true", "the class is not a list")
ITEMS = {
    "sequence": [Labelled(text, ("b",), False, 1) for text in TEXTS],
    "choice": [Choices(text, "it", OPTIONS, 1, 1) for text in TEXTS],
    "token": [Tagged(text.split(), ["b"] * len(text.split()), 1) for text in TEXTS],
}


def job_for(model):
    encode = ExampleEncoder(model.tokenizer, model.config, WINDOW)
    examples = [example for item in ITEMS[model.config.head] for example in encode(item)]
    return ExampleBatches(encode, examples, [], 4, 1, 0)


@pytest.mark.parametrize("head", ITEMS)
@pytest.mark.parametrize("family", [{"mem_len": None}, {"mem_len": 5}, {"model_type": "bert"}])
def test_the_loss_is_that_of_the_served_answers(head, family):
    no_dropout = {"dropout": 0, "dropatt": 0, "summary_last_dropout": 0}
    checkpoint = random_checkpoint(head, text=True, labels=("a", "b"), **no_dropout, **family)
    model = Model(checkpoint)
    if head == "sequence":
        right = [found.scores["b"] for found in model.classify(TEXTS, window=WINDOW)]
    elif head == "choice":
        questions = [(text, "it", OPTIONS) for text in TEXTS]
        right = [found.scores[1] for found in model.choose(questions, window=WINDOW)]
    else:
        tagged = model.tag([text.split() for text in TEXTS], window=WINDOW)
        right = [w.score if w.label == "b" else 1 - w.score for each in tagged for w in each.words]
    loss, _ = gradients(job_for(checkpoint), checkpoint.config, checkpoint.tensors, 0)
    assert loss == pytest.approx(-np.log(right).mean(), rel=1e-9)


@pytest.mark.parametrize("head", ITEMS)
def test_gradients_match_finite_differences_under_dropout(head):
    """No gradient flows into memory, so only weights that do not shape it can be checked."""
    model, rng = random_checkpoint(head, text=True, labels=("a", "b")), np.random.default_rng(0)
    earlier = (
        "transformer.word_embedding",
        *(f"transformer.layer.{n}." for n in range(model.config.n_layer - 1)),
    )
    direction = {
        n: rng.normal(size=t.shape) * (not n.startswith(earlier)) for n, t in model.tensors.items()
    }

    def at(distance):
        moved = {name: t + distance * direction[name] for name, t in model.tensors.items()}
        return gradients(job_for(model), model.config, moved, 0)

    slope = sum(np.vdot(gradient, direction[name]) for name, gradient in at(0)[1].items())
    assert slope == pytest.approx((at(1e-6)[0] - at(-1e-6)[0]) / 2e-6, rel=1e-6)


def test_two_facts_in_neighbouring_windows_need_memory():
    assert two_facts.accuracy(memory=True) > 0.95
    assert two_facts.accuracy(memory=False) < 0.85  # at best 0.75, give or take the sample
