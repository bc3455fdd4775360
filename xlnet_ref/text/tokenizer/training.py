"""Learning a SentencePiece vocabulary with XLNet's special tokens."""

import io
import random
from collections import Counter
from collections.abc import Iterable, Iterator

from ...errors import XLNetError
from .pieces import SPECIAL_PIECES
from .settings import TextSettings
from .spiece import Normalizer
from .tokenizer import Tokenizer

SAMPLE_SIZE = 100_000  # passages kept in memory, however large the corpus
PASSAGE_LENGTH = 500  # characters
MIN_SIZE, MAX_SIZE = 32, 1_000_000
# Never merged, much as in the released vocabulary. With the comma among them no piece ends in a
# digit and a comma, so transformers, which lacks that rule, gives the same ids.
_PUNCTUATION = (".", "(", ")", '"', "-", ",")


def train_tokenizer(texts: Iterable[str], size: int) -> Tokenizer:
    """A vocabulary of `size` tokens, or fewer if the texts are too short to fill it.

    It gives a text back as it was typed: accents and voicing marks tell words apart (bán and bạn,
    パン and ハン), and a target must keep its full-width punctuation.
    """
    import sentencepiece

    if not isinstance(size, int) or not MIN_SIZE <= size <= MAX_SIZE:
        raise XLNetError(f"Choose a vocabulary size from {MIN_SIZE} to {MAX_SIZE}, not {size!r}.")
    sample = _sample(_passages(texts))
    if not sample:
        raise XLNetError("There is no text to learn a vocabulary from. Check the input.")
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(_without_rare_letters(sample, size)),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1,
            normalization_rule_name="identity",
            control_symbols=list(SPECIAL_PIECES[3:8]),
            user_defined_symbols=["<eop>", *_PUNCTUATION],
            num_threads=1,  # the order of sums, and so the result, depends on the thread count
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        raise XLNetError(
            f"Cannot learn a vocabulary of {size} tokens from this text. "
            "Give more text, or use an existing tokenizer."
        ) from error
    return Tokenizer(model.getvalue(), keep_accents=True, manner=TextSettings(as_typed=True))


def _passages(texts: Iterable[str]) -> Iterator[str]:
    """Cleaned text in lengths that SentencePiece accepts: it skips long lines without a word."""
    normalize = Normalizer(keep_accents=True, as_typed=True)
    for text in [texts] if isinstance(texts, str) else texts:
        if not isinstance(text, str):
            raise XLNetError(f"Expected text, but got {type(text).__name__}. Pass strings.")
        text, start = normalize(text), 0
        while start < len(text):
            end = start + PASSAGE_LENGTH
            if end < len(text) and (space := text.rfind(" ", start + 1, end)) > 0:
                end = space
            yield text[start:end]
            start = end


def _sample(passages: Iterable[str]) -> list[str]:
    """A uniform sample of the distinct passages: repeats slow the trainer down quadratically."""
    rng = random.Random(0)
    sample: list[str] = []
    for seen, passage in enumerate(passages):
        if seen < SAMPLE_SIZE:
            sample.append(passage)
        elif (slot := rng.randrange(seen + 1)) < SAMPLE_SIZE:
            sample[slot] = passage
    distinct = list(dict.fromkeys(sample))
    rng.shuffle(distinct)
    return distinct


def _without_rare_letters(sample: list[str], size: int) -> list[str]:
    """Each letter needs a token, so those that do not fit (as in Chinese) are left to <unk>."""
    counts: Counter[str] = Counter()
    for passage in sample:
        counts.update(passage)
    room = (size - len(SPECIAL_PIECES) - len(_PUNCTUATION)) * 7 // 8
    rare = {ord(letter): " " for letter, _ in counts.most_common()[room:]}
    return [passage.translate(rare) for passage in sample] if rare else sample
