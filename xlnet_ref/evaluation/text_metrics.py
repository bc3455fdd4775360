"""Written texts against their references: BLEU, chrF, ROUGE and exact match, in any script."""

import re
import unicodedata
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from itertools import groupby, zip_longest
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from ..errors import XLNetError, import_extra, warn

_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_KANA = "\u3040-\u30ff"
_UNSPACED = (
    f"{_HAN}{_KANA}\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai to Tibetan; Burmese; Khmer
)
_ROUGES = ("rouge1", "rouge2", "rougeL", "rougeLsum")


def text_metrics(gold: Sequence[str | Sequence[str]], written: Sequence[str]) -> dict[str, Any]:
    """Each text has a reference, or several. BLEU, chrF and ROUGE's F1 run from 0 to 100."""
    references = [[each] if isinstance(each, str) else list(each) for each in gold]
    pairs = list(zip(references, written, strict=True))
    found: dict[str, Any] = {}
    try:
        sacrebleu = import_extra("sacrebleu", "seq2seq", "Measuring BLEU and chrF")
    except XLNetError as error:
        warn(str(error))
    else:
        name = bleu_tokenizer(" ".join(each[0] for each in references))
        streams = list(zip_longest(*references))
        bleu = sacrebleu.BLEU(force=True, tokenize=name)
        found["bleu"], found["bleu_tokenizer"] = bleu.corpus_score(written, streams).score, name
        found["chrf"] = sacrebleu.CHRF().corpus_score(written, streams).score
    if find_spec("rouge_score"):
        # Its own tokenizer drops every letter outside ASCII.
        tokenizer = SimpleNamespace(tokenize=_words)
        scorer = import_module("rouge_score.rouge_scorer").RougeScorer(_ROUGES, tokenizer=tokenizer)
        scores = [scorer.score_multi([*map(_lines, each)], _lines(text)) for each, text in pairs]
        found |= {kind: 100 * fmean(each[kind].fmeasure for each in scores) for kind in _ROUGES}
    matches = (text.split() in map(str.split, each) for each, text in pairs)
    return found | {"exact_match": fmean(matches)}


def bleu_tokenizer(references: str) -> str:
    """sacreBLEU's usual one splits only at spaces and Western punctuation."""
    unspaced, han, kana = (len(re.findall(f"[{x}]", references)) for x in (_UNSPACED, _HAN, _KANA))
    if unspaced <= len(re.findall(rf"[^\W\d{_UNSPACED}]+", references)):  # other scripts' words
        return "13a"
    return "zh" if 2 * han > unspaced and 20 * kana < unspaced else "char"


def _words(text: str) -> list[str]:
    """Runs of letters and digits, in lower case. Where there are no spaces, each character."""
    spaced = re.sub(f"[{_UNSPACED}]", r" \g<0> ", text.lower())
    runs = groupby(spaced, lambda letter: unicodedata.category(letter)[0] in "LMN")
    return ["".join(letters) for is_word, letters in runs if is_word]


def _lines(text: str) -> str:
    """rougeLsum takes a sentence a line, and the model writes no line ends."""
    return re.sub(r"(?<=[.!?])\s+|(?<=[。！？])", "\n", text)
