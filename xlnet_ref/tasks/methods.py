"""The task methods that the NumPy model and the engine share. docs/tasks.md is their manual."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from ..call.backend import Backend
from ..spec.arrays import Array
from ..text.tokenizer import Tokenizer
from .answer import MAX_ANSWER_LENGTH, Answer, answer
from .choose import Choice, choose
from .classify import TEMPLATE, Classification, classify, zero_shot
from .embed import embed
from .fill import Filling, fill
from .generate import GENERATION_WINDOW, MAX_NEW_TOKENS, Generation, generate
from .inputs import WINDOW, Text
from .sampling import sampler
from .score import LEFT_TO_RIGHT, Likelihood, Order, score
from .tag import Tagging, tag

if TYPE_CHECKING:
    from ..text.readers import ReadOptions


class Tasks:
    """A task takes a list of inputs and gives one result for each, in their order.

    A text longer than `window` tokens is read in several windows. Only `max_length` cuts one off.
    """

    _backend: Backend

    @property
    def tokenizer(self) -> Tokenizer:
        return self._backend.tokenizer

    def classify(
        self,
        texts: Iterable[Text],
        *,
        threshold: float = 0.5,
        window: int = WINDOW,
        max_length: int | None = None,
    ) -> list[Classification]:
        """Label texts or (a, b) pairs. With multiple labels, those above `threshold` apply."""
        return list(
            classify(
                self._backend, texts, threshold=threshold, window=window, max_length=max_length
            )
        )

    def zero_shot(
        self,
        texts: Iterable[str],
        labels: Iterable[str],
        *,
        template: str = TEMPLATE,
        multi_label: bool = False,
        entailment: str | None = None,
        threshold: float = 0.5,
        window: int = WINDOW,
        max_length: int | None = None,
    ) -> list[Classification]:
        """Ask an entailment classifier whether `template`, with each label put in, follows."""
        return list(
            zero_shot(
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
        )

    @overload
    def embed(
        self,
        texts: Iterable[Text],
        *,
        pooling: Literal["mean", "cls"] = ...,
        window: int = ...,
        max_length: int | None = ...,
    ) -> Array: ...

    @overload
    def embed(
        self,
        texts: Iterable[Text],
        *,
        pooling: Literal["none"],
        window: int = ...,
        max_length: int | None = ...,
    ) -> list[Array]: ...

    def embed(
        self,
        texts: Iterable[Text],
        *,
        pooling: str = "mean",
        window: int = WINDOW,
        max_length: int | None = None,
    ) -> Array | list[Array]:
        """An array [texts, width], or with pooling "none" an array [tokens, width] for each."""
        found = list(
            embed(self._backend, texts, pooling=pooling, window=window, max_length=max_length)
        )
        if pooling == "none":
            return found
        return np.stack(found) if found else np.zeros((0, self._backend.config.d_model), np.float32)

    def tag(self, texts: Iterable[Text], *, window: int = WINDOW) -> list[Tagging]:
        """Find the entities in texts. A list of words is read as those words joined by spaces."""
        return list(tag(self._backend, texts, window=window))

    def answer(
        self,
        questions: Iterable[Any],
        *,
        context: str | None = None,
        top_k: int = 1,
        max_answer_length: int = MAX_ANSWER_LENGTH,
        no_answer_threshold: float = 0.5,
        window: int = WINDOW,
        stride: int | None = None,
    ) -> list[Answer]:
        """Answer (question, context) pairs, or questions about one `context`, with a span of it."""
        return list(
            answer(
                self._backend,
                questions,
                context=context,
                top_k=top_k,
                max_answer_length=max_answer_length,
                no_answer_threshold=no_answer_threshold,
                window=window,
                stride=stride,
            )
        )

    def choose(
        self, questions: Iterable[Any], *, window: int = WINDOW, max_length: int | None = None
    ) -> list[Choice]:
        """Pick an option for each (context, question, options)."""
        return list(choose(self._backend, questions, window=window, max_length=max_length))

    def fill(
        self, texts: Iterable[str], *, top_k: int = 5, window: int = WINDOW
    ) -> list[list[Filling]]:
        """For each text, the `top_k` likeliest ways to put one token in each `<mask>`."""
        return list(fill(self._backend, texts, top_k=top_k, window=window))

    def score(
        self,
        texts: Iterable[str],
        *,
        order: Order = LEFT_TO_RIGHT,
        seed: int = 0,
        window: int = WINDOW,
    ) -> list[Likelihood]:
        """Each text's log-likelihood. `order` may also be "random" or a list of positions."""
        return list(score(self._backend, texts, order=order, seed=seed, window=window))

    def generate(
        self,
        prompt: str,
        *,
        max_new_tokens: int = MAX_NEW_TOKENS,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Iterable[str | int] | None = None,
        priming: str = "",
        reread: int = 2,
        window: int = GENERATION_WINDOW,
        stream: Callable[[str], object] | None = None,
    ) -> Generation:
        """Continue one prompt: greedily, unless a sampling option is given.

        `stream` is called with each new part of the text.
        """
        return generate(
            self._backend,
            prompt,
            sampler(temperature, top_k, top_p, seed),
            max_new_tokens=max_new_tokens,
            stop=stop,
            priming=priming,
            reread=reread,
            window=window,
            stream=stream,
        )

    def evaluate(
        self,
        path: str | os.PathLike[str],
        *,
        options: "ReadOptions | None" = None,
        window: int = WINDOW,
        max_length: int | None = None,
        progress: bool = False,
    ) -> dict[str, float]:
        """The usual measures for this model's head on a file with answers, and their `count`."""
        from .evaluate import evaluate  # it loads the file readers, which no other task needs

        return evaluate(
            self._backend,
            path,
            options=options,
            window=window,
            max_length=max_length,
            progress=progress,
        )
