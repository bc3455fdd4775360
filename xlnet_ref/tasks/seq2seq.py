"""From a source to a target, as in translating and summarizing.

XLNet needs no decoder for it. In `source <sep> target <sep>`, the source is context: it sees only
itself, so it is read once, into memory. The target is a second segment, predicted in some order.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..call.backend import Backend, Mems, every_row, memory_length, plain_segment, size_checked
from ..checkpoint.config import Seq2Seq
from ..decoding.beams import BeamOptions, Goal, Hypothesis, beam_search, beams_option
from ..decoding.blanks import MASK, around_blanks, with_blanks
from ..decoding.constraints import Constraints, all_but, banned_by_ngrams
from ..decoding.decoder import KEPT_TOKENS, Decoder, check_beams, is_causal
from ..errors import XLNetError
from ..options import int_option, option
from ..spec.arrays import Array
from ..spec.backbone import Segment
from ..text import layout
from ..text.tokenizer.tokenizer import Tokenizer
from . import inputs
from .task import Task, TruncationOptions
from .windows import in_batches

if TYPE_CHECKING:
    from ..text.readers.source import Source

MEMORY = 4096  # tokens of the source that a window sees before it
MAX_TARGET = 2048  # tokens, with its end
BATCH_TOKENS = 32_768  # of sources and their longest targets; a larger batch is no faster
_BASE_STATES = 12 * 768  # for each token in memory, at the shape that KEPT_TOKENS is for


@dataclass(frozen=True, kw_only=True)
class Target:
    text: str
    token_ids: list[int]  # with the <sep> that ends it
    score: float  # the log-probability of the predicted tokens, over their number ** length_penalty
    stopped: bool  # by its end, rather than by `max_new_tokens`


@dataclass(frozen=True, kw_only=True)
class TargetOptions(BeamOptions):
    num_beams: int = beams_option(4)
    max_new_tokens: int | None = int_option(
        None, "the most to write (default: twice the longest target in training)", 1, MAX_TARGET
    )


@dataclass(frozen=True, kw_only=True)
class Seq2SeqOptions(TruncationOptions, TargetOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class SourceInput(inputs.TextInput):
    reads_pairs: ClassVar[bool] = True

    template: str | None = option(
        None, f"the target's fixed words, with a {MASK} for each other token", metavar="TEXT"
    )

    def item(self, text: Any) -> Any:
        return text if self.template is None else (text, self.template)

    def texts(self, source: "Source") -> Iterator[Any]:
        from ..text.readers.paired import sources

        return sources(source)


def usual_limit(how: Seq2Seq) -> int:
    return min(2 * how.longest_target, MAX_TARGET)


def source_ids(
    tokenizer: Tokenizer, text: str, max_length: int | None, side: str | None = None
) -> list[int]:
    ids = tokenizer.ids(text)
    kept = layout.kept(tokenizer, len(ids), max_length - 1 if max_length else len(ids), side)
    return [*ids[kept], tokenizer.sep_id]


def source_windows(sources: Sequence[Sequence[int]], window: int) -> Iterator[Segment]:
    """For training too. They are cut from the end, so padding in front moves no cut."""
    token_BT, kept = layout.pad_left(sources, -1), 0
    batch, length = token_BT.shape
    for stop in reversed(range(length, 0, -window)):
        part_BT = token_BT[:, max(stop - window, 0) : stop]
        keys = kept + part_BT.shape[1]
        kept = keys if stop == length else min(keys, MEMORY)
        segment = plain_segment(part_BT.clip(0), part_BT >= 0)
        yield replace(segment, read_BN=every_row(batch, 0, 1), keep=slice(keys - kept, keys))


@dataclass(frozen=True)
class _Plan:
    source: list[int]
    places: Sequence[int]  # the target's positions that are predicted, in turn
    fixed: Mapping[int, int]  # a template's tokens, by position


def _decoder(backend: Backend, plans: list[_Plan], how: Seq2Seq, beams: int) -> Decoder:
    """With the sources in its cache. Fixed tokens that are not predicted in turn come first."""
    mems: Mems | None = None
    for segment in source_windows([plan.source for plan in plans], how.window):
        _, mems = backend.encode(size_checked(backend, segment, mems), mems)
    first = [[at for at in plan.fixed if at not in plan.places] for plan in plans]
    tokens = [[plan.fixed[at] for at in ats] for plan, ats in zip(plans, first, strict=True)]
    later_BP = layout.pad_right([plan.places for plan in plans], 0)
    position_BT = memory_length(mems) + np.hstack([layout.pad_left(first, 0), later_BP])
    unread_BT = layout.pad_left(tokens, -1)
    return Decoder(backend, unread_BT, True, beams, mems, position_BT, int(how.segment_ids))


def seq2seq(
    backend: Backend, texts: Iterable[inputs.Text], options: Seq2SeqOptions
) -> Iterator[Target]:
    """The most likely target for each source, by beam search.

    An input may also be (source, template), or a dict with "text" and "template". A template has
    the target's fixed words, and a `<mask>` for each token that the model is to choose.
    """
    config, tokenizer = backend.config, backend.tokenizer
    if config.seq2seq is None:
        raise XLNetError(
            "This language model has not learned to write targets for sources. Teach it with "
            "`xlnet-ref finetune seq2seq`, or use generate."
        )
    backend.require_query_stream()
    how = replace(config.seq2seq, window=options.window or config.seq2seq.window)
    limit = options.max_new_tokens or usual_limit(how)
    end, beams = tokenizer.sep_id, options.num_beams
    allowed_V = all_but(backend, tokenizer.special_ids - {end})

    def request(value: Any) -> _Plan:
        if isinstance(value, Mapping) and "template" in value:
            value = {**value, "text_pair": value["template"]}
        text, template = inputs.text_pair(value)
        source = source_ids(tokenizer, text, options.max_length, options.truncation_side)
        if not (template or text.strip()):  # or a blank line would get a made-up sentence
            return _Plan(source, range(1), {0: end})
        if not template:
            return _Plan(source, range(limit), {})
        ids, blanks = _template(tokenizer, template)
        fixed = {at: id_ for at, id_ in enumerate(ids) if at not in blanks}
        # A model that knows only one order cannot be shown the words to the right of a blank.
        return _Plan(source, range(len(ids)) if is_causal(config) else blanks, fixed)

    def adjust(batch: list[_Plan], number: int, new: list[int], log_p_V: Array) -> None:
        given = batch[number]
        if (forced := given.fixed.get(given.places[len(new)])) is not None:
            log_p_V[:forced] = log_p_V[forced + 1 :] = -np.inf
            return
        log_p_V[~allowed_V] = -np.inf
        banned = [end] if given.fixed else banned_by_ngrams(new, options.no_repeat_ngram_size)
        log_p_V[banned] = -np.inf

    def target(given: _Plan, best: Hypothesis) -> Target:
        placed = dict(zip(given.places, best.tokens, strict=False)) | dict(given.fixed)
        ids = [placed[at] for at in sorted(placed)]
        text = tokenizer.decode(ids)
        return Target(text=text, token_ids=ids, score=best.score, stopped=ids[-1:] == [end])

    def run(batch: list[_Plan]) -> Iterable[Target]:
        check_beams(backend, beams, *lengths(batch[0]))
        constraints = Constraints(lambda _: allowed_V)
        if options.no_repeat_ngram_size or any(each.fixed for each in batch):
            # A template may hold any token.
            constraints = Constraints(lambda _: np.ones_like(allowed_V), partial(adjust, batch))
        limit_N = np.array([len(each.places) for each in batch])
        goal = Goal(limit_N, lambda token_BL: token_BL[:, -1] == end, constraints)
        found = beam_search(_decoder(backend, batch, how, beams), goal, options)
        return (target(plan, best) for plan, (best, *_) in zip(batch, found, strict=True))

    def lengths(given: _Plan) -> tuple[int, int]:
        """Of what is given, and of what is written."""
        return min(len(given.source), MEMORY + how.window) + len(given.fixed), len(given.places)

    def keys(given: _Plan) -> int:
        return sum(lengths(given))

    room = KEPT_TOKENS * _BASE_STATES // (config.n_layer * config.d_model * beams)
    requests, tokens = inputs.parsed(texts, request), min(max(room, 1), BATCH_TOKENS)
    return in_batches(requests, keys, MEMORY, run, backend, tokens)


def _template(tokenizer: Tokenizer, template: str) -> tuple[list[int], list[int]]:
    """Its ids, with the end, and the positions of its blanks."""
    ids, blanks = with_blanks(tokenizer, around_blanks(tokenizer, template))
    if not blanks:
        raise XLNetError(
            f"The template {template!r:.60} has no blank. Write {MASK} for each token to choose, "
            "or give the source alone."
        )
    if len(ids) >= MAX_TARGET:
        raise XLNetError(f"The template has {len(ids):,} tokens. Give fewer than {MAX_TARGET:,}.")
    if tokenizer.roles.get("unk") in ids:
        raise XLNetError(
            f"The template {template!r:.60} has a character that the vocabulary lacks, and would "
            f"lose it. Put a {MASK} in its place."
        )
    return [*ids, tokenizer.sep_id], blanks


TASK = Task(
    name="seq2seq",
    summary="Write a target for each source: translate, summarize or rewrite it.",
    example='"A dog runs on the beach." --num-beams 4',
    heads=("language",),
    suits=lambda config: config.seq2seq is not None,
    input=SourceInput,
    options=Seq2SeqOptions,
    run=seq2seq,
    result=Target,
    cells=lambda result, _: [result.text],
)
