"""From tokens to text while they are generated."""

from collections.abc import Callable

from ..text.tokenizer.tokenizer import Tokenizer


class TextStreamer:
    """Turns tokens into text as they come, holding back what may begin a stop string."""

    def __init__(
        self, tokenizer: Tokenizer, stops: list[str], stream: Callable[[str], object] | None
    ) -> None:
        self._tokenizer, self._stops, self._stream = tokenizer, stops, stream
        self._recent: list[int] = []  # enough to tell whether a space comes next
        self._held = ""
        self._written: list[str] = []

    def add(self, token: int) -> bool:
        """Whether this token completes a stop string."""
        if token in self._tokenizer.special_ids:
            return False
        decode = self._tokenizer.decode
        self._held += decode([*self._recent, token])[len(decode(self._recent)) :]
        self._recent = [token] if decode([token]) else [*self._recent[:2], token]
        found = [at for stop in self._stops if (at := self._held.find(stop)) >= 0]
        if found:
            self._held = self._held[: min(found)]
            return True
        open_ended = (
            at
            for at in range(len(self._held))
            if any(stop.startswith(self._held[at:]) for stop in self._stops)
        )
        self._write(next(open_ended, len(self._held)))
        return False

    def finish(self) -> str:
        self._write(len(self._held))
        return "".join(self._written)

    def _write(self, count: int) -> None:
        text, self._held = self._held[:count], self._held[count:]
        if text:
            self._written.append(text)
            if self._stream:
                self._stream(text)
