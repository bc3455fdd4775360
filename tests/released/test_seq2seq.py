"""A model with version 1 of `xlnet_ref_seq2seq`. It learned the pairs below in windows of 8."""

from pathlib import Path

import xlnet_ref
from xlnet_ref.checkpoint.config import Seq2Seq

PAIRS = [
    (f"{word} and so on and so on and so on and so on", f"a {word}") for word in ("cat", "dog")
]


def test_a_stored_model_is_asked_as_it_was_taught():
    model = xlnet_ref.load(Path(__file__).parent / "seq2seq1")
    assert model.config.seq2seq == Seq2Seq(window=8, longest_target=6, segment_ids=True)
    assert [x.text for x in model.seq2seq([a for a, _ in PAIRS])] == [b for _, b in PAIRS]
