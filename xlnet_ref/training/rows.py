"""The authors' pretraining rows: `[reused part, A, <sep>, B, <sep>, <cls>]`.

Each row of a batch has its own place in the corpus, and moves on by the reused part at each step.
So its memory, which only the reused part enters, is the text that really came before.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..call.backend import plain_segment
from ..spec import objectives
from ..spec.arrays import Ints, Mask
from ..spec.backbone import Segment
from ..spec.losses import IGNORED
from ..spec.masks import visible_in_order
from ..text.tokenizer import Tokenizer
from . import targets
from .corpus import Corpus

MARKERS = 3  # <sep> <sep> <cls>


@dataclass(frozen=True)
class Recipe:
    objective: str
    batch_size: int
    accumulate: int
    length: int
    reuse_len: int
    mem_len: int  # 0 for no memory
    perm_size: int
    target_share: float
    spans: bool
    bi_data: bool
    next_sentence: bool


@dataclass(frozen=True)
class Batch:
    shown: Segment
    label_BP: Ints
    is_next_B: Ints  # 1 where B is what really follows A


class Rows:
    def __init__(self, corpus: Corpus, tokenizer: Tokenizer, recipe: Recipe) -> None:
        self.corpus, self.tokenizer, self.recipe = corpus, tokenizer, recipe
        self._starts_word_V = tokenizer.word_starts()
        self._ordinary_ids = np.setdiff1d(np.arange(len(tokenizer)), list(tokenizer.special_ids))

    def places(self, step: int, part: int) -> list[tuple[int, int]]:
        """Where each row starts, and its direction. With `bi_data` the second half runs back."""
        recipe = self.recipe
        directions = (1, -1) if recipe.bi_data else (1,)
        each = recipe.batch_size // len(directions)
        homes = [
            (part * each + row) * self.corpus.size // (each * recipe.accumulate)
            for row in range(each)
        ]
        return [(home + way * step * recipe.reuse_len, way) for way in directions for home in homes]

    def batch(self, step: int, part: int, rng: np.random.Generator) -> Batch:
        places = self.places(step, part)
        rows = [self._row(start, direction, rng) for start, direction in places]
        token_BT, segment_id_BT, is_next_B = map(np.array, zip(*rows, strict=True))
        text = plain_segment(token_BT, None, segment_id_BT)
        is_marker_BT = np.isin(token_BT, [self.tokenizer.sep_id, self.tokenizer.cls_id])
        if self.recipe.objective == "ar":
            shown, label_BT = objectives.ar(text)
            return Batch(shown, np.where(is_marker_BT, IGNORED, label_BT), is_next_B)
        orders = [
            self._order(token_T, is_marker_T, direction, rng)
            for token_T, is_marker_T, (_, direction) in zip(
                token_BT, is_marker_BT, places, strict=True
            )
        ]
        rank_BT, is_target_BT = map(np.array, zip(*orders, strict=True))
        if self.recipe.objective == "plm":
            return Batch(*objectives.plm(text, rank_BT, is_target_BT), is_next_B)
        if self.recipe.mem_len:
            # A is the next step's reused part, so it must not reach that step through memory.
            part_BT = np.indices(token_BT.shape)[1] >= self.recipe.reuse_len
            order_BTT = visible_in_order(part_BT.astype(int), np.zeros_like(part_BT))
            text = replace(text, order_BTT=order_BTT)
        random_BT = rng.choice(self._ordinary_ids, token_BT.shape)
        masked = objectives.mlm(text, is_target_BT, self.tokenizer.mask_id, random_BT, rng)
        return Batch(*masked, is_next_B)

    def _row(self, start: int, direction: int, rng: np.random.Generator) -> tuple[Ints, Ints, int]:
        """Tokens, segment ids, and whether B follows A. A ends with a sentence, if one ends."""
        reused, size = self.recipe.reuse_len, self.recipe.length - MARKERS
        token_T, starts_T = self.corpus.read(start, size, direction)
        cuts = reused + 1 + np.flatnonzero(starts_T[reused + 1 :])
        cut = int(rng.choice(cuts)) if cuts.size else (reused + size + 1) // 2
        is_next = bool(cuts.size) and rng.random() < 0.5
        second_T = token_T[cut:] if is_next else self._random_passage(size - cut, direction, rng)
        sep, cls = self.tokenizer.sep_id, self.tokenizer.cls_id
        row_T = np.concatenate([token_T[:cut], [sep], second_T, [sep, cls]])
        return row_T, np.repeat([0, 1, 2], [cut + 1, len(second_T) + 1, 1]), int(is_next)

    def _random_passage(self, count: int, direction: int, rng: np.random.Generator) -> Ints:
        reach = self.recipe.length  # how far to look for the start of a sentence
        anywhere = int(rng.integers(self.corpus.size))
        token_T, starts_T = self.corpus.read(anywhere, reach + count, direction)
        return token_T[starts_T[:reach].argmax() :][:count]

    def _order(
        self, token_T: Ints, is_marker_T: Mask, direction: int, rng: np.random.Generator
    ) -> tuple[Ints, Mask]:
        """Ranks and targets, drawn apart for the reused part and for the rest."""
        recipe, ranks, is_target = self.recipe, [], []
        for part in (slice(recipe.reuse_len), slice(recipe.reuse_len, None)):
            eligible_T = ~is_marker_T[part]
            if recipe.spans:  # words are found in reading order
                starts_T = self._starts_word_V[token_T[part]]
                chosen_T = targets.span_targets(
                    eligible_T[::direction], starts_T[::direction], recipe.target_share, rng
                )[::direction]
            else:
                chosen_T = targets.single_targets(eligible_T, recipe.target_share, rng)
            shuffle_T = targets.block_shuffle(len(chosen_T), recipe.perm_size, rng)
            rank_T, is_target_T = targets.ranks_and_targets(shuffle_T, chosen_T, ~eligible_T)
            ranks.append(rank_T)
            is_target.append(is_target_T)
        return targets.one_after_another(*ranks), np.concatenate(is_target)
