"""Models and texts for the tasks' tests, and the array call as their oracle."""

from functools import cache

import numpy as np

from tests.models import random_model

TEXTS = [
    "The with statement wraps a block.",
    "",
    "No.",
    "Café 😀 中文 and a literal <sep> or <cls>\x07 stay  text.",
    "Assignment statements are used to bind names to values and to modify attributes.",
]
LONG = " ".join(f"Object {n} is bound to the name of a class." for n in range(12))
TAGS = ("O", "B-PER", "I-PER", "B-LOC", "I-LOC")


@cache
def model(head, **settings):
    return random_model(head, text=True, **settings)


@cache
def bert(head, **settings):
    return random_model(head, text=True, model_type="bert", max_positions=64, **settings)


def call(model, first, second=None, **keywords):
    """The array call on one text or pair, laid out by hand."""
    ids = model.tokenizer.encode(first, second)
    count = len(model.tokenizer.ids(first)) + 1
    types = [0] * count + [1] * (len(ids) - count - 1) + [2]
    return model([ids], token_type_ids=[types], **keywords)


def softmax(logits):
    exp = np.exp(logits - np.max(logits, axis=-1, keepdims=True))
    return exp / exp.sum(axis=-1, keepdims=True)


def spy(model, monkeypatch):
    """A list that collects each segment that the model encodes, and its memory's length."""
    seen, encode = [], model._backend.encode

    def noting(segment, mems):
        seen.append((segment, mems.length if mems else 0))
        return encode(segment, mems)

    monkeypatch.setattr(model._backend, "encode", noting)
    return seen
