"""The data, and how our model is trained and asked on it."""

import random
from itertools import accumulate

import sacrebleu

from xlnet_ref.decoding.blanks import MASK
from xlnet_ref.text.readers import read_paired

RECIPE = {"size": "mini", "batch_size": 64, "label_smoothing": 0.1}
BLANKED = 0.25  # of the words


def pairs(folder, part):
    return [pair.text for pair in read_paired(folder / f"{part}.en", targets=folder / f"{part}.de")]


def scores(written, pairs):
    gold = [[target for _, target in pairs]]
    bleu, chrf = sacrebleu.corpus_bleu(written, gold), sacrebleu.corpus_chrf(written, gold)
    return {"bleu": bleu.score, "chrf": chrf.score}


def translate(model, pairs, num_beams=4):
    return [each.text for each in model.seq2seq([text for text, _ in pairs], num_beams=num_beams)]


def blank_accuracy(model, pairs, num_beams):
    """The percentage of blanked words that come back whole. Each has a mask for each token."""
    tokenizer, draw, inputs, wanted = model.tokenizer, random.Random(0), [], []
    for source, target in pairs:
        if tokenizer.unk_id in tokenizer.ids(target):  # no template can hold it
            continue
        words = target.split()
        ids = [tokenizer.ids(word) for word in words]
        blanks = {n for n, word in enumerate(words) if word.isalpha() and draw.random() < BLANKED}
        if blanks:
            shown = (MASK * len(ids[n]) if n in blanks else word for n, word in enumerate(words))
            starts = [0, *accumulate(map(len, ids))]
            inputs.append((source, " ".join(shown)))
            wanted.append((starts[-1] + 1, [(starts[n], ids[n]) for n in blanks]))
    right = []
    for found, (length, words) in zip(
        model.seq2seq(inputs, num_beams=num_beams), wanted, strict=True
    ):
        assert len(found.token_ids) == length
        right += [found.token_ids[at : at + len(word)] == word for at, word in words]
    return 100 * sum(right) / len(right)
