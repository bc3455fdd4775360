"""Small vocabularies of each kind, made offline."""

import io
import re
import string
from collections import Counter
from functools import cache
from pydoc_data.topics import topics

import sentencepiece

from xlnet_ref.text.tokenizer.description import TokenizerMetadata, describe_wordpiece
from xlnet_ref.text.tokenizer.pieces import SPECIAL_PIECES
from xlnet_ref.text.tokenizer.tokenizer import Tokenizer

LINES = "\n".join(topics.values()).splitlines()[:1500]


@cache
def small_wordpiece(size=400, *, lower_case=False, model_type="bert"):
    """Every ASCII letter, a few endings and common words. [PAD] is 0, as in BERT's own."""
    letters = string.ascii_letters + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    pieces += [f"##{ending}" for ending in (*letters, "ing", "ed", "es", "er", "ly", "tion")]
    words = Counter(re.findall("[A-Za-z]{2,}", " ".join(LINES))).most_common(size - len(pieces))
    ids = {piece: id_ for id_, piece in enumerate([*pieces, *dict(words)])}
    name = "DistilBertTokenizer" if model_type == "distilbert" else "BertTokenizer"
    saved = TokenizerMetadata(tokenizer_class=name, lists_segment_ids=model_type != "distilbert")
    return Tokenizer(describe_wordpiece(ids, "[UNK]", {"lowercase": lower_case}), metadata=saved)


@cache
def sentencepiece_model(kind, **options):
    """A spiece.model's content, as SentencePiece's own trainer writes it."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES[:400]),
        model_writer=model,
        model_type=kind,
        vocab_size=500 if options.get("byte_fallback") else 200,
        hard_vocab_limit=False,
        control_symbols=list(SPECIAL_PIECES[3:8]),
        user_defined_symbols=["<eop>", "."],
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()
