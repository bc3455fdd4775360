"""The methods of a language model, on either backend. docs/language.md is their manual."""

from collections.abc import Callable, Iterable, Sequence

from ..call.backend import Backend
from ..errors import XLNetError
from ..text.tokenizer import Span
from . import inputs
from .fill import Filling, fill
from .generate import GENERATION_WINDOW, MAX_NEW_TOKENS, Generation, generate_each
from .language import LEFT_TO_RIGHT, Order, Tokens
from .sampling import Sampling
from .score import Likelihood, score


class LanguageTasks:
    _backend: Backend

    def fill(
        self,
        texts: Iterable[str],
        *,
        top_k: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        samples: int | None = None,
        order: Order = LEFT_TO_RIGHT,
        window: int | None = None,
        progress: bool = False,
    ) -> list[list[Filling]]:
        """For each text, ways to put one token in each `<mask>`.

        By default a beam search gives the `top_k` likeliest, 5 unless told.
        temperature, top_p, seed, samples: any of them draws `samples` fillings instead, 1 unless
            told. `top_k` then limits each draw to the likeliest tokens.
        order: "left-to-right", "random", or the blanks' numbers from 0, the first to be filled
            first. With "random", a seed alone only chooses the order.
        window: the tokens that are read around a blank.
        progress: show a bar on standard error.
        """
        found = fill(
            self._backend,
            texts,
            top_k=top_k,
            temperature=temperature,
            top_p=top_p,
            seed=seed,
            samples=samples,
            order=order,
            window=window,
        )
        return inputs.collected(found, texts, progress)

    def score(
        self,
        texts: Iterable[Tokens],
        *,
        order: Order = LEFT_TO_RIGHT,
        seed: int = 0,
        spans: Iterable[Sequence[Span]] | None = None,
        window: int = inputs.WINDOW,
        progress: bool = False,
    ) -> list[Likelihood]:
        """The log-likelihood of each text, or list of token ids.

        order: "left-to-right", "random" (drawn from `seed`), or a list of positions.
        spans: for each text, the (start, end) of the characters to score, given all the others.
            In a list of ids they count tokens.
        window: a longer text is scored left to right, with a memory of the tokens before.
        progress: show a bar on standard error.
        """
        found = score(self._backend, texts, order=order, seed=seed, spans=spans, window=window)
        return inputs.collected(found, texts, progress)

    def generate(
        self,
        prompt: Tokens,
        *,
        max_new_tokens: int = MAX_NEW_TOKENS,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        repetition_penalty: float = 1.0,
        stop: Iterable[str | int] | None = None,
        priming: str = "",
        reread: int = 2,
        window: int = GENERATION_WINDOW,
        stream: Callable[[str], object] | None = None,
    ) -> Generation:
        """Continue one text, or list of token ids: greedily, unless a sampling option is given.

        temperature, top_k, top_p, seed: sample, applying the first three in this order.
        repetition_penalty: above 1, tokens that have already occurred become less likely.
        stop: strings, token ids or special tokens. The default is the config's end of text.
        priming: a passage to read before the prompt, which steadies a short one.
        reread: how many of the last tokens each step reads together. 2 is transformers' way.
        window: the tokens that are read at once, and remembered if the config sets no limit.
        stream: is called with each new part of the text.
        """
        (result,) = self.generate_many(
            [prompt],
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            repetition_penalty=repetition_penalty,
            stop=stop,
            priming=priming,
            reread=reread,
            window=window,
            stream=(lambda _, text: stream(text)) if callable(stream) else stream,
        )
        return result

    def generate_many(
        self,
        prompts: Iterable[Tokens],
        *,
        max_new_tokens: int = MAX_NEW_TOKENS,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        repetition_penalty: float = 1.0,
        stop: Iterable[str | int] | None = None,
        priming: str = "",
        reread: int = 2,
        window: int = GENERATION_WINDOW,
        stream: Callable[[int, str], object] | None = None,
    ) -> list[Generation]:
        """`generate` for several prompts at once. Each gets the tokens that it would get alone.

        stream: is called with a prompt's index and each new part of its text.
        """
        if stream is not None and not callable(stream):
            raise XLNetError("stream must be a function, which gets each new part of the text.")
        found = generate_each(
            self._backend,
            list(inputs.each(prompts, "prompts")),
            Sampling(temperature, top_k, top_p, seed),
            max_new_tokens=max_new_tokens,
            repetition_penalty=repetition_penalty,
            stop=stop,
            priming=priming,
            reread=reread,
            window=window,
            stream=stream,
        )
        return [result for _, result in sorted(found, key=lambda each: each[0])]
