"""Texts in the order of their relevance to a query, by a cross-encoder."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..call.backend import Backend
from ..checkpoint.sentence import SentenceModules
from ..errors import XLNetError, option_name
from ..options import bool_option, int_option, option
from ..text import layout
from . import inputs
from .embed import STEP_ACTIVATIONS, own_length
from .task import Task, TruncationOptions
from .windows import Document, in_groups, logits_reader, read_documents, weighted_mean

if TYPE_CHECKING:
    from ..text.readers.source import Source


@dataclass(frozen=True, kw_only=True)
class Ranked:
    index: int  # among the texts that were given
    score: float


@dataclass(frozen=True)
class _Best:
    """Apart from the other options, as it may be given by position."""

    top_k: int | None = int_option(None, "list only the best so many")


@dataclass(frozen=True, kw_only=True)
class RerankOptions(TruncationOptions, _Best):
    raw_scores: bool = bool_option(False, "give the logits, without the model's activation")


@dataclass(frozen=True, kw_only=True)
class Queries(inputs.TextInput):
    """One input is a query with all of its texts."""

    example: ClassVar = {"query": "Which?", "texts": ["A few words."]}

    query: str | None = option(None, "rank all the inputs for this query", metavar="TEXT")

    @property
    def joins_rows(self) -> bool:
        return self.query is not None

    def items(self, texts: Sequence[str]) -> list[Any]:
        if self.query is None:
            raise XLNetError(f"The texts need a query. Pass {option_name('query')}, or a file.")
        return [(self.query, list(texts))]

    def read(self, source: "Source") -> Iterator[Any]:
        from ..text.readers.questions import queries

        if self.query is None:
            yield from queries(source)
            return
        if source.keep:
            raise XLNetError(f"All rows give one ranking, so leave out {option_name('keep')}.")
        source.on_error = None  # a row that was passed over would shift the later indices
        yield self.query, list(super().read(source))


def rerank(
    backend: Backend, queries: Iterable[Any], options: RerankOptions
) -> Iterator[list[Ranked]]:
    """Score texts for a query as sentence-transformers' CrossEncoder does, and list the best first.

    A long text is read in windows, unless sentence-transformers saved a length to cut it at.
    """
    config = backend.config
    tokenizer = backend.tokenizer
    modules = backend.modules or SentenceModules(())
    if len(config.labels) != 1:
        raise XLNetError(
            f"rerank needs a model with one output, but this one has {len(config.labels)}. "
            "Use a cross-encoder, or give classify (query, text) pairs and sort by one label."
        )
    if modules.lacking or modules.poolings:
        raise XLNetError(
            f"This sentence-transformers model has a step that rerank lacks: "
            f"{modules.lacking or 'Pooling'}. Use sentence-transformers."
        )
    activation = STEP_ACTIVATIONS["Identity" if options.raw_scores else _activation(backend)]
    size = inputs.window_for(config, tokenizer, options.window)
    cuts = cuts_pairs(backend) and options.window is None
    max_length = options.max_length or (own_length(backend) if cuts else None)

    def ids(text: str) -> list[int]:
        return tokenizer.ids(text.lower() if modules.lower_case else text)

    def group(value: Any) -> tuple[None, list[Document]]:
        query, texts = inputs.fields(value, "query", "texts")
        asked = ids(modules.prompt + inputs.text(query, "the query"))
        pairs = (
            layout.cut(tokenizer, asked, ids(text), max_length, options.truncation_side)
            for text in inputs.parsed(texts, inputs.one_text)
        )
        if not (documents := [list(layout.windows(tokenizer, *pair, size)) for pair in pairs]):
            raise XLNetError(f"The query {query!r:.40} has no texts. Give at least one.")
        return None, documents

    def logits(documents: Iterable[Document]) -> Iterator[float]:
        for windows in read_documents(backend, documents, size, logits_reader(backend)):
            # Windows that know nothing of each other: a text is as relevant as its best part.
            best = max(x[0] for _, x in windows)
            yield float(weighted_mean(windows)[0] if config.has_memory else best)

    for _, found in in_groups(map(group, queries), logits):
        scores = activation(np.array(found)).tolist()
        order = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
        yield [Ranked(index=n, score=scores[n]) for n in order[: options.top_k]]


def cuts_pairs(backend: Backend) -> bool:
    tokenizer = backend.tokenizer
    is_cross_encoder = backend.modules is not None and tokenizer.manner.as_transformers
    return is_cross_encoder or tokenizer.conventions.cuts_long_texts


def _activation(backend: Backend) -> str:
    """Where each version of sentence-transformers has saved it, the latest first."""
    extra = backend.config.extra
    saved = extra.get("sentence_transformers")
    name = (
        (backend.modules and backend.modules.activation)
        or (isinstance(saved, dict) and saved.get("activation_fn"))
        or extra.get("sbert_ce_default_activation_function")
    )
    if (short := str(name or "Sigmoid").rpartition(".")[2]) not in STEP_ACTIVATIONS:
        raise XLNetError(
            f"The model's activation is {name!s:.80}, which rerank lacks. "
            f"Pass {option_name('raw_scores', True)}, and apply it yourself."
        )
    return short


TASK = Task(
    name="rerank",
    summary="Rank texts by their relevance to a query.",
    example='--query "Who wrote Emma?" "Austen wrote it." "It rained."',
    heads=("sequence",),
    input=Queries,
    options=RerankOptions,
    run=rerank,
    result=list[Ranked],
    json=lambda ranked: {"ranking": [vars(each) for each in ranked]},
    cells=lambda ranked, _: [cell for each in ranked for cell in (each.index, each.score)],
)
