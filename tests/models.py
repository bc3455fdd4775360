"""Tiny random models and inputs, for every test that needs one."""

from functools import cache
from pydoc_data.topics import topics

import numpy as np
from hypothesis import strategies as st

from tests.text.tokenizer.vocabularies import small_wordpiece
from xlnet_ref import Model
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.checkpoint.contents import Checkpoint
from xlnet_ref.checkpoint.families import FAMILIES
from xlnet_ref.checkpoint.initial import large_tensors
from xlnet_ref.text.tokenizer.tokenizer import Tokenizer
from xlnet_ref.text.tokenizer.training import train_tokenizer

SIZES = {"d_model": 16, "n_layer": 2, "n_head": 2, "d_head": 8, "d_inner": 24, "mem_len": None}
HEADS = ("bare", "language", "sequence", "token", "choice", "span", "beam")


@cache
def small_tokenizer():
    return train_tokenizer("\n".join(topics.values()).splitlines()[:1500], 400)


@cache
def authors_tokenizer():
    """The small vocabulary under the authors' rules, which respell quotes and drop accents."""
    return Tokenizer(small_tokenizer().__getstate__()["model"])


def random_checkpoint(head="language", *, seed=0, dtype="float64", text=False, **settings):
    """Weights are large, and no bias is zero, so that every term moves the result."""
    model_type = settings.get("model_type", "xlnet")
    tokenizer = None
    if text:
        is_xlnet = model_type == "xlnet"
        tokenizer = small_tokenizer() if is_xlnet else small_wordpiece(model_type=model_type)
    usual = {**FAMILIES[model_type].defaults, **SIZES, "head": head}
    usual["vocab_size"] = len(tokenizer) if text else 40
    usual["has_pooler"] = head == "bare" and model_type == "bert"
    usual["d_embedding"] = 12 if model_type == "albert" else None
    config = ModelConfig(**usual | settings)
    drawn = large_tensors(config, np.random.default_rng(seed))
    tensors = {name: value.astype(dtype) for name, value in drawn.items()}
    return Checkpoint(config, tensors, tokenizer)


def random_model(head="language", **options):
    return Model(random_checkpoint(head, **options))


generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def random_inputs(rng, batch, length, vocabulary=40):
    """Keywords for the array call: ids, segment ids, and padding on either side."""
    start = rng.integers(0, length, (batch, 1)) * rng.integers(0, 2, (batch, 1))
    stop = np.where(rng.random((batch, 1)) < 0.5, length, rng.integers(start + 1, length + 1))
    position = np.arange(length)
    return {
        "input_ids": rng.integers(0, vocabulary, (batch, length)),
        "attention_mask": ((position >= start) & (position < stop)).astype(np.int64),
        "token_type_ids": rng.integers(0, 3, (batch, length)),
    }
