"""The task methods that the NumPy model and the engine share. docs/tasks.md is their manual."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from ..spec.arrays import Array
from ..text.tokenizer import Tokenizer
from .answer import Answer, answer
from .choose import Choice, choose
from .classify import TEMPLATE, Classification, classify, zero_shot
from .embed import embed, finish, steps_for
from .inputs import Text, collected
from .language_methods import LanguageTasks
from .tag import Tagging, tag

if TYPE_CHECKING:
    from ..text.readers import ReadOptions


class Tasks(LanguageTasks):
    """A task takes a list of inputs and gives one result for each, in their order.

    These options recur:

    window: how many tokens are read at once; a longer text takes several windows. The default
        is 512, or with `like="transformers"` the most that the model takes.
    max_length: cut each input to this many tokens, special ones included.
    progress: show a bar on standard error.
    """

    @property
    def tokenizer(self) -> Tokenizer:
        return self._backend.tokenizer

    def classify(
        self,
        texts: Iterable[Text],
        *,
        threshold: float = 0.5,
        window: int | None = None,
        max_length: int | None = None,
        progress: bool = False,
    ) -> list[Classification]:
        """Label texts, (a, b) pairs, or dicts with "text" and perhaps "text_pair".

        threshold: if the model gives multiple labels, those that score above this apply.
        window: tokens read at once. A longer text's windows are averaged.
        max_length: cut each input to this many tokens, the longer text of a pair first.
        progress: show a bar.
        """
        results = classify(
            self._backend, texts, threshold=threshold, window=window, max_length=max_length
        )
        return collected(results, texts, progress)

    def zero_shot(
        self,
        texts: Iterable[Text],
        labels: Iterable[str],
        *,
        template: str = TEMPLATE,
        multi_label: bool = False,
        entailment: str | None = None,
        threshold: float = 0.5,
        window: int | None = None,
        max_length: int | None = None,
        progress: bool = False,
    ) -> list[Classification]:
        """Choose among any labels, by asking an entailment classifier which of them follows.

        template: the hypothesis, with {} where the label goes.
        multi_label: judge each label on its own. Those that score above `threshold` apply.
        entailment: the model's class for "it follows", if its name does not start with "entail".
        window, max_length, progress: as for `classify`.
        """
        results = zero_shot(
            self._backend,
            texts,
            labels,
            template=template,
            multi_label=multi_label,
            entailment=entailment,
            threshold=threshold,
            window=window,
            max_length=max_length,
        )
        return collected(results, texts, progress)

    @overload
    def embed(
        self,
        texts: Iterable[Text],
        *,
        pooling: Literal["mean", "cls", "max"] | None = ...,
        layer: int = ...,
        normalize: bool | None = ...,
        window: int | None = ...,
        max_length: int | None = ...,
        progress: bool = ...,
    ) -> Array: ...

    @overload
    def embed(
        self,
        texts: Iterable[Text],
        *,
        pooling: Literal["none"],
        layer: int = ...,
        normalize: bool | None = ...,
        window: int | None = ...,
        max_length: int | None = ...,
        progress: bool = ...,
    ) -> list[Array]: ...

    def embed(
        self,
        texts: Iterable[Text],
        *,
        pooling: str | None = None,
        layer: int = -1,
        normalize: bool | None = None,
        window: int | None = None,
        max_length: int | None = None,
        progress: bool = False,
    ) -> Array | list[Array]:
        """An array [texts, width]. A sentence-transformers model takes its folder's steps.

        pooling: "mean" (the default), "max", "cls", or "none" for an array [tokens, width] for
            each text. Naming one sets a folder's steps aside.
        layer: whose states are pooled. 0 is the embeddings, 1 the first layer and -1 the last.
        normalize: scale each vector to length 1. By default, only if the folder says so.
        window, max_length, progress: as for `classify`.
        """
        steps = steps_for(self._backend, pooling, normalize)
        results = embed(
            self._backend, texts, steps, layer=layer, window=window, max_length=max_length
        )
        found = collected(results, texts, progress)
        if pooling == "none":
            return found
        width = self._backend.config.d_model * len(steps.poolings)
        return np.stack(found) if found else finish(steps, np.zeros((0, width), np.float32))

    def tag(
        self,
        texts: Iterable[Text],
        *,
        aggregation: str | None = None,
        window: int | None = None,
        progress: bool = False,
    ) -> list[Tagging]:
        """Find the entities in texts, or in lists of words. A word has its first token's tag.

        aggregation: group tokens as transformers' pipeline does instead. "simple" tags each
            token, and is the default for texts with `like`. The others tag each word: by its
            "first" token, by the "average" of its tokens, or by its surest token ("max").
        window: tokens read at once.
        progress: show a bar.
        """
        results = tag(self._backend, texts, aggregation=aggregation, window=window)
        return collected(results, texts, progress)

    def answer(
        self,
        questions: Iterable[Any],
        *,
        context: str | None = None,
        top_k: int = 1,
        max_answer_length: int | None = None,
        no_answer_threshold: float | None = None,
        window: int | None = None,
        stride: int | None = None,
        progress: bool = False,
    ) -> list[Answer]:
        """Answer (question, context) pairs, or dicts with those keys, with a span of the context.

        context: one passage for all, in which case `questions` are strings.
        top_k: how many spans `candidates` lists.
        max_answer_length: in tokens. The default is 64, or 15 with `like`.
        no_answer_threshold: answer "" if `no_answer_score` is above this. The default is 0.5,
            or with `like` 1, which always answers.
        window: tokens read at once, the question's included: 512, or 384 with `like`.
        stride: tokens from one window's start to the next. By default windows overlap by half,
            or with `like` by 128 tokens.
        progress: show a bar.
        """
        results = answer(
            self._backend,
            questions,
            context=context,
            top_k=top_k,
            max_answer_length=max_answer_length,
            no_answer_threshold=no_answer_threshold,
            window=window,
            stride=stride,
        )
        return collected(results, questions, progress)

    def choose(
        self,
        questions: Iterable[Any],
        *,
        window: int | None = None,
        max_length: int | None = None,
        progress: bool = False,
    ) -> list[Choice]:
        """Pick an option for each (context, question, options), or dict with those keys.

        window, max_length, progress: as for `classify`, for each option's row.
        """
        results = choose(self._backend, questions, window=window, max_length=max_length)
        return collected(results, questions, progress)

    def evaluate(
        self,
        path: str | os.PathLike[str] | Iterable[Any],
        *,
        options: "ReadOptions | None" = None,
        window: int | None = None,
        max_length: int | None = None,
        threshold: float | None = None,
        aggregation: str | None = None,
        max_answer_length: int | None = None,
        no_answer_threshold: float | None = None,
        stride: int | None = None,
        progress: bool = False,
    ) -> dict[str, float]:
        """The usual measures for this model's head on examples with answers, and their `count`.

        path: a file or a folder, or examples in memory, such as a list of (text, label).
        options: how to read them: the format, the columns and so on.
        progress: show a bar, if standard error is a terminal.

        The other options go to the model's task. One that it does not take is refused.
        """
        from .evaluate import evaluate  # it loads the file readers, which no other task needs

        return evaluate(
            self._backend,
            path,
            options=options,
            progress=progress,
            window=window,
            max_length=max_length,
            threshold=threshold,
            aggregation=aggregation,
            max_answer_length=max_answer_length,
            no_answer_threshold=no_answer_threshold,
            stride=stride,
        )
