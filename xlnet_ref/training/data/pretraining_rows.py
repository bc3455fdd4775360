"""Pretraining's recipe, and the rows that it makes, with their targets and orders.

Each row of a batch has its own place in the corpus, and moves on from there at each step.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...call.backend import plain_segment
from ...checkpoint.config import OBJECTIVES, ModelConfig
from ...checkpoint.contents import Checkpoint
from ...errors import XLNetError, option_name
from ...options import bool_option, choice_option, float_option, int_option
from ...spec import objectives
from ...spec.arrays import Ints, Mask
from ...spec.backbone import Segment
from ...spec.losses import IGNORED
from ...spec.masks import CONTEXT, visible_in_order
from ...text import layout
from ...text.tokenizer.tokenizer import Tokenizer
from ..loop import Batching
from ..sizes import Size
from ..trainer import Batch
from .batches import Epochs
from .corpus import Corpus

MARKERS = 3  # <sep> <sep> <cls>
TARGET_SHARES = {"plm": 1 / 6, "mlm": 0.15, "ar": 1.0}


@dataclass(frozen=True, kw_only=True)
class Recipe(Batching):
    """A field is None only until `recipe_for` has decided it."""

    title = "the objective"

    objective: str = choice_option(None, "default: plm, or the model's own", OBJECTIVES)
    length: int = int_option(None, "tokens in a row (default: by size)", 8)
    reuse_len: int = int_option(None, "the part of a row that is remembered (default: half)")
    mem_len: int = int_option(None, "tokens in memory, or 0 for none (default: by size)", 0)
    perm_size: int = int_option(None, "the longest stretch that is shuffled")
    target_share: float = float_option(None, "default: 1/6 for plm, 0.15 for mlm", "(0, 1]", "P")
    spans: bool = bool_option(None, "targets are spans of whole words (default: for plm)")
    bi_data: bool = bool_option(None, "half of each batch is reversed (default: not for ar)")
    next_sentence: bool = bool_option(False, "add next-sentence prediction")


def recipe_for(
    options: Recipe, config: ModelConfig, size: Size, accumulate: int, *, ids: bool
) -> Recipe:
    given = options.given()
    objective = given.get("objective", config.objective)
    length = given.get("length", min(size.length, config.max_tokens or size.length))
    _check_objective(given, config, objective, length, ids=ids)
    is_plain = ids or not config.has_memory
    reuse_len = length if is_plain else _reuse_len(given.get("reuse_len"), length)
    shorter_part = min(reuse_len, length - reuse_len) or length
    if given.get("perm_size", 0) > shorter_part:
        raise XLNetError(
            f"{option_name('perm_size')} must fit each part of a row. Use at most {shorter_part}."
        )
    recipe = options.part(
        Recipe,
        objective=objective,
        batch_size=size.batch_size,
        accumulate=accumulate,
        length=length,
        reuse_len=reuse_len,
        mem_len=0 if is_plain else size.mem_len,
        perm_size=shorter_part,
        target_share=TARGET_SHARES[objective],
        spans=objective == "plm" and not ids,
        bi_data=objective != "ar" and not is_plain,
    )
    if recipe.bi_data and recipe.batch_size % 2:
        raise XLNetError(
            f"Half of each batch is reversed. Use an even {option_name('batch_size')}, or "
            f"{option_name('bi_data', False)}."
        )
    return recipe


def _check_objective(
    given: Mapping[str, Any], config: ModelConfig, objective: str, length: int, *, ids: bool
) -> None:
    def refuse(reason: str, *names: str) -> None:
        if used := [option_name(name) for name in names if given.get(name)]:
            raise XLNetError(f"{reason}. Leave out {' and '.join(used)}.")

    sampling = "target_share", "spans", "perm_size"
    samplers = "sampler", "eval_sampler"
    two_parts = "reuse_len", "mem_len", "bi_data", "next_sentence"
    if objective == "ar":
        refuse("The objective ar has one order, and every token is a target", *sampling, *samplers)
    if "sampler" in given:
        refuse("The sampler chooses the targets and their order", *sampling)
    if positions := config.max_tokens:
        title = config.family.title
        if objective != "mlm":
            raise XLNetError(
                f"The objective {objective} needs a query stream, which a {title} does not have. "
                f"Leave out {option_name('objective')} to train it as a masked language model."
            )
        refuse(f"A {title} has absolute positions, and reads each row alone", *two_parts)
        if length > positions:
            raise XLNetError(
                f"This {title} has {positions} positions. Use a smaller {option_name('length')}."
            )
    if ids:
        refuse("Each sequence of ids is read alone, and has no words", *two_parts, "spans")


def _reuse_len(given: int | None, length: int) -> int:
    most = length - MARKERS - 2
    if given and given > most:
        raise XLNetError(
            f"{option_name('reuse_len')} leaves no room for two segments. Use at most {most}."
        )
    return given or min(length // 2, most)


Sampler = Callable[[Ints, np.random.Generator], ArrayLike]  # ids -> target positions, in order

SPAN_WORDS = np.arange(1, 6)
SPAN_ODDS = (1 / SPAN_WORDS) / (1 / SPAN_WORDS).sum()


def _goal(eligible_T: Mask, share: float) -> int:
    return min(max(round(share * len(eligible_T)), 1), int(eligible_T.sum()))


def single_targets(eligible_T: Mask, share: float, rng: np.random.Generator) -> Mask:
    chosen_T = np.zeros_like(eligible_T)
    chosen_T[rng.permutation(np.flatnonzero(eligible_T))[: _goal(eligible_T, share)]] = True
    return chosen_T


def span_targets(
    eligible_T: Mask, starts_word_T: Mask, share: float, rng: np.random.Generator
) -> Mask:
    """Spans of n whole words, with odds of 1/n, each somewhere in a context of n / share words.

    Spans that would exceed the share are left out, and single words make up any shortfall.
    """
    begins_T = starts_word_T | ~eligible_T
    begins_T[1:] |= ~eligible_T[:-1]
    begins_T[0] = True
    edges = [*np.flatnonzero(begins_T).tolist(), len(begins_T)]
    words = len(edges) - 1
    spans, context_start = [], 0
    for length, place in zip(
        rng.choice(SPAN_WORDS, words, p=SPAN_ODDS).tolist(), rng.random(words), strict=True
    ):
        context = round(length / share)
        first = context_start + int(place * (context - length + 1))
        if first >= words:
            break
        spans.append((first, min(first + length, words)))
        context_start += context
    rng.shuffle(spans)
    spans += [(word, word + 1) for word in rng.permutation(words).tolist()]

    chosen_T, missing = np.zeros_like(eligible_T), _goal(eligible_T, share)
    for first, stop in spans:
        span = slice(edges[first], edges[stop])
        gained = np.count_nonzero(eligible_T[span] & ~chosen_T[span])
        if gained <= missing:
            chosen_T[span] = eligible_T[span]
            missing -= int(gained)
        if not missing:
            break
    return chosen_T if chosen_T.any() else single_targets(eligible_T, share, rng)


def block_shuffle(length: int, perm_size: int, rng: np.random.Generator) -> Ints:
    """Each position's rank: blocks of `perm_size` follow each other, and share one shuffle."""
    block_T, within_T = np.divmod(np.arange(length), perm_size)
    rank_T: Ints = block_T * perm_size + rng.permutation(perm_size)[within_T]
    return rank_T


def ranks_and_targets(shuffle_T: Ints, chosen_T: Mask, is_marker_T: Mask) -> tuple[Ints, Mask]:
    """Markers, `<sep>` and `<cls>`, are ranked like targets but never predicted."""
    return np.where(chosen_T | is_marker_T, shuffle_T, CONTEXT), chosen_T & ~is_marker_T


def one_after_another(first_T: Ints, second_T: Ints) -> Ints:
    """Ranks under which the second part sees all of the first, and the first none of the second."""
    return np.concatenate([first_T, second_T - CONTEXT + first_T.max() + 1])


def sampled(
    sampler: Sampler, token_T: Ints, eligible_T: Mask, rng: np.random.Generator
) -> tuple[Ints, Mask]:
    """The ranks and targets that a user's sampler gives. It never sees markers or padding."""
    position_N = np.flatnonzero(eligible_T)
    answer = sampler(token_T[position_N], rng)
    order_P = np.asarray(answer) if np.size(answer) else np.zeros(0, int)
    is_list = order_P.ndim == 1 and order_P.dtype.kind in "iu"
    if not is_list or np.intersect1d(order_P, range(len(position_N))).size < order_P.size:
        raise XLNetError(
            f"The sampler returned {answer!r:.60} for {len(position_N)} ids. Return the targets' "
            f"positions, from 0 to {len(position_N) - 1}, each once, in the order of prediction."
        )
    rank_T = np.full(len(token_T), CONTEXT)
    rank_T[position_N[order_P]] = np.arange(len(order_P))
    return rank_T, rank_T != CONTEXT


class Rows(ABC):
    def __init__(
        self, corpus: Corpus, model: Checkpoint, recipe: Recipe, sampler: Sampler | None
    ) -> None:
        tokenizer = model.tokenizer
        self.corpus, self.recipe, self._text, self._sampler = corpus, recipe, tokenizer, sampler
        self.extent, self.stride = corpus.size, recipe.reuse_len  # in the units of a place
        self._markers = [tokenizer.sep_id, tokenizer.cls_id] if tokenizer else []
        if tokenizer:
            self._starts_word_V = tokenizer.word_starts()
            self._ordinary_ids = np.setdiff1d(range(len(tokenizer)), list(tokenizer.special_ids))

    @abstractmethod
    def text(
        self, places: list[tuple[int, int]], rng: np.random.Generator
    ) -> tuple[Segment, Ints | None]:
        """The rows at these places and, if they have two segments, whether B follows A."""

    @property
    def tokenizer(self) -> Tokenizer:
        assert self._text is not None
        return self._text

    def places(self, step: int, batch: int) -> list[tuple[int, int]]:
        """Where each row starts, and its direction. With `bi_data` the second half runs back."""
        recipe = self.recipe
        directions = (1, -1) if recipe.bi_data else (1,)
        each = recipe.batch_size // len(directions)
        homes = [
            (batch * each + row) * self.extent // (each * recipe.accumulate) for row in range(each)
        ]
        return [(home + way * step * self.stride, way) for way in directions for home in homes]

    def batch(self, step: int, batch: int, rng: np.random.Generator) -> Batch:
        return self._batch(self.places(step, batch), rng)

    def first_rows(self, rng: np.random.Generator) -> Batch:
        """Two of the first batch. With `bi_data`, one runs in each direction."""
        places = self.places(0, 0)
        return self._batch([places[0], places[-1]], rng)

    def _batch(self, places: list[tuple[int, int]], rng: np.random.Generator) -> Batch:
        text, is_next_B = self.text(places, rng)
        shown, label_BP = self._posed(text, [direction for _, direction in places], rng)
        judged_B = is_next_B if self.recipe.next_sentence else None
        return Batch(shown, label_BP, is_next_B=judged_B, bi_data=self.recipe.bi_data)

    def _posed(
        self, text: Segment, directions: list[int], rng: np.random.Generator
    ) -> tuple[Segment, Ints]:
        token_BT = text.token_BT
        is_marker_BT = np.isin(token_BT, self._markers) | ~text.real_BT
        if self.recipe.objective == "ar":
            shown, label_BP = objectives.ar(text)
            is_marker_BP = np.take_along_axis(is_marker_BT, shown.target_BP, axis=1)
            return shown, np.where(is_marker_BP, IGNORED, label_BP)
        rows = zip(token_BT, is_marker_BT, directions, strict=True)
        orders = [self._order(*row, rng) for row in rows]
        rank_BT, is_target_BT = map(np.array, zip(*orders, strict=True))
        if self.recipe.objective == "plm":
            return objectives.plm(text, rank_BT, is_target_BT)
        if self.recipe.mem_len:
            # A is the next step's reused part, so it must not reach that step through memory.
            part_BT = np.indices(token_BT.shape)[1] >= self.recipe.reuse_len
            order_BTT = visible_in_order(part_BT.astype(int), np.zeros_like(part_BT))
            text = replace(text, order_BTT=order_BTT)
        random_BT = rng.choice(self._ordinary_ids, token_BT.shape)
        return objectives.mlm(text, is_target_BT, self.tokenizer.mask_id, random_BT, rng)

    def _order(
        self, token_T: Ints, is_marker_T: Mask, direction: int, rng: np.random.Generator
    ) -> tuple[Ints, Mask]:
        """Ranks and targets, drawn apart for the reused part and for the rest, if there is one."""
        reused = self.recipe.reuse_len
        first = self._drawn(token_T[:reused], ~is_marker_T[:reused], direction, rng)
        if reused >= len(token_T):
            return first
        second = self._drawn(token_T[reused:], ~is_marker_T[reused:], direction, rng)
        return one_after_another(first[0], second[0]), np.append(first[1], second[1])

    def _drawn(
        self, token_T: Ints, eligible_T: Mask, direction: int, rng: np.random.Generator
    ) -> tuple[Ints, Mask]:
        recipe, back = self.recipe, slice(None, None, direction)  # words run in reading order
        if self._sampler:
            rank_T, chosen_T = sampled(self._sampler, token_T[back], eligible_T[back], rng)
            return rank_T[back], chosen_T[back]
        if recipe.spans:
            starts_T = self._starts_word_V[token_T[back]]
            chosen_T = span_targets(eligible_T[back], starts_T, recipe.target_share, rng)
            chosen_T = chosen_T[back]
        else:
            chosen_T = self._singles(eligible_T, rng)
        shuffle_T = block_shuffle(len(chosen_T), recipe.perm_size, rng)
        return ranks_and_targets(shuffle_T, chosen_T, ~eligible_T)

    def _singles(self, eligible_T: Mask, rng: np.random.Generator) -> Mask:
        return single_targets(eligible_T, self.recipe.target_share, rng)


class TwoSegments(Rows):
    """The authors' rows: `[reused part, A, <sep>, B, <sep>, <cls>]`.

    A row moves on by the reused part, which alone enters the memory. So its memory is the text
    that really came before.
    """

    def text(self, places: list[tuple[int, int]], rng: np.random.Generator) -> tuple[Segment, Ints]:
        rows = [self._row(start, direction, rng) for start, direction in places]
        token_BT, segment_id_BT, is_next_B = map(np.array, zip(*rows, strict=True))
        return plain_segment(token_BT, None, segment_id_BT), is_next_B

    def _row(self, start: int, direction: int, rng: np.random.Generator) -> tuple[Ints, Ints, int]:
        """Tokens, segment ids, and whether B follows A. A ends with a sentence, if one ends."""
        reused, size = self.recipe.reuse_len, self.recipe.length - MARKERS
        token_T, starts_T = self.corpus.read(start, size, direction)
        cuts = reused + 1 + np.flatnonzero(starts_T[reused + 1 :])
        cut = int(rng.choice(cuts)) if cuts.size else (reused + size + 1) // 2
        is_next = bool(cuts.size) and rng.random() < 0.5
        second_T = token_T[cut:] if is_next else self._random_passage(size - cut, direction, rng)
        sep, cls = self._markers
        row_T = np.concatenate([token_T[:cut], [sep], second_T, [sep, cls]])
        return row_T, np.repeat([0, 1, 2], [cut + 1, len(second_T) + 1, 1]), int(is_next)

    def _random_passage(self, count: int, direction: int, rng: np.random.Generator) -> Ints:
        reach = self.recipe.length  # how far to look for the start of a sentence
        anywhere = int(rng.integers(self.corpus.size))
        token_T, starts_T = self.corpus.read(anywhere, reach + count, direction)
        return token_T[starts_T[:reach].argmax() :][:count]


class Passages(Rows):
    """For a model without memory: one passage after another, between its special tokens."""

    def __init__(
        self, corpus: Corpus, model: Checkpoint, recipe: Recipe, sampler: Sampler | None
    ) -> None:
        super().__init__(corpus, model, recipe, sampler)
        self.stride = layout.room(self.tokenizer, recipe.length)

    def text(self, places: list[tuple[int, int]], rng: np.random.Generator) -> tuple[Segment, None]:
        passages = (self.corpus.read(start, self.stride, 1)[0].tolist() for start, _ in places)
        return plain_segment(np.array([self.tokenizer.layout.ids(ids) for ids in passages])), None


class Sequences(Rows):
    """Sequences of ids, one in each row and with no special tokens. A place counts sequences."""

    def __init__(
        self, corpus: Corpus, model: Checkpoint, recipe: Recipe, sampler: Sampler | None
    ) -> None:
        super().__init__(corpus, model, recipe, sampler)
        self._edge_N = np.append(corpus.starts(), corpus.size)
        self.extent, self.stride = len(self._edge_N) - 1, 1
        # Padding on the left would shift absolute positions.
        self._pad = layout.pad_left if model.config.has_memory else layout.pad_right

    def text(self, places: list[tuple[int, int]], rng: np.random.Generator) -> tuple[Segment, None]:
        edges = (self._edge_N[place % self.extent :][:2] for place, _ in places)
        rows = [self.corpus.read(start, stop - start, 1)[0].tolist() for start, stop in edges]
        token_BT = self._pad(rows, -1)
        return plain_segment(token_BT.clip(0), token_BT >= 0), None

    def _singles(self, eligible_T: Mask, rng: np.random.Generator) -> Mask:
        """A share of the sequence, not of the row with its padding."""
        share = self.recipe.target_share * eligible_T.mean()
        return single_targets(eligible_T, float(share), rng)


class ByLength(Sequences):
    """Each step takes sequences of about one length, so that little of it is padding."""

    def __init__(
        self,
        corpus: Corpus,
        model: Checkpoint,
        recipe: Recipe,
        sampler: Sampler | None,
        seed: int,
    ) -> None:
        super().__init__(corpus, model, recipe, sampler)
        self._steps = Epochs(np.diff(self._edge_N), recipe.batch_size * recipe.accumulate, seed)

    def places(self, step: int, batch: int) -> list[tuple[int, int]]:
        # An epoch's last step is filled up with repeats, which get targets of their own.
        place_AB = np.resize(self._steps.at(step), (self.recipe.accumulate, self.recipe.batch_size))
        return [(place, 1) for place in place_AB[batch].tolist()]
