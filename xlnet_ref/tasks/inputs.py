"""What users pass to a task, checked, and how a task's inputs are found in a file."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from ..call import checks
from ..call.backend import Backend
from ..call.checks import MAX_WINDOW
from ..checkpoint.config import ModelConfig
from ..errors import XLNetError, option_name, warn
from ..options import Options, option
from ..spec.arrays import Ints
from ..text import layout
from ..text.coverage import Coverage
from ..text.tokenizer.tokenizer import Tokenizer
from .windows import CHUNK_SHARE

if TYPE_CHECKING:
    from ..text.readers.source import Source

Text = str | Sequence[str] | Mapping[str, str]  # a text, a pair, or {"text": a, "text_pair": b}
Item = TypeVar("Item")


class ItemError(XLNetError):
    """One input of a list is bad."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(index, reason)
        self.index, self.reason = index, reason

    def __str__(self) -> str:
        return f"Input at index {self.index}: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class TextInput(Options):
    """A kind of input. Its fields are what a command may add to every input."""

    parameter: ClassVar[str] = "texts"  # of the task's method
    example: ClassVar[Any] = "A few words."
    reads_pairs: ClassVar[bool] = False
    reads_words: ClassVar[bool] = False  # a file with a word on each line

    def item(self, text: Any) -> Any:
        """What the task takes, for a text from the command line or a file."""
        return text

    def items(self, texts: Sequence[str]) -> list[Any]:
        return [self.item(text) for text in texts]

    @property
    def joins_rows(self) -> bool:
        """Whether all rows of a file make one input."""
        return False

    def keywords(self, count: int) -> dict[str, Any]:
        """What the task's options gain, for this many inputs."""
        return {}

    def texts(self, source: "Source") -> Iterator[Any]:
        from ..text.readers.texts import texts

        return texts(source, conll=self.reads_words)

    def read(self, source: "Source") -> Iterator[Any]:
        for text in self.texts(source):
            if not isinstance(text, str) and (self.given() or not self.reads_pairs):
                raise source.problem(
                    source.line,
                    "these are pairs of texts, but this task reads one text. Choose it with "
                    f"{option_name('text_column')}, or pass {option_name('format', 'text')}.",
                )
            yield self.item(text)


@dataclass(frozen=True, kw_only=True)
class PairInput(TextInput):
    reads_pairs = True

    pair: str | None = option(None, "a second text, to go with each input", metavar="TEXT")

    def item(self, text: Any) -> Any:
        return text if self.pair is None else (text, self.pair)


@dataclass(frozen=True, kw_only=True)
class QuestionInput(TextInput):
    parameter = "questions"
    example: ClassVar = {"question": "Which?", "context": "A few words."}

    context: str | None = option(None, "the passage that each question is about", metavar="TEXT")

    def item(self, text: Any) -> Any:
        if self.context is None:
            raise XLNetError(
                f"A question needs a context. Pass {option_name('context')}, or a file."
            )
        return text, self.context

    def read(self, source: "Source") -> Iterator[Any]:
        from ..text.readers.questions import questions

        if self.given():
            return super().read(source)
        return ((each.question, each.context) for each in questions(source))


@dataclass(frozen=True, kw_only=True)
class ChoiceInput(QuestionInput):
    example: ClassVar = QuestionInput.example | {"options": ["one", "another"]}

    option: list[str] | None = option(
        None, "give it for each option", action="append", metavar="TEXT"
    )

    def item(self, text: Any) -> Any:
        if not self.option:
            raise XLNetError(
                f"A question needs options. Pass {option_name('option')} for each of them."
            )
        return self.context or "", text, self.option

    def read(self, source: "Source") -> Iterator[Any]:
        from ..text.readers.questions import choices

        if self.given():
            return super().read(source)
        return ((each.context, each.question, each.options) for each in choices(source))


def longest_window(config: ModelConfig) -> int:
    return min(config.max_tokens or MAX_WINDOW, MAX_WINDOW)


def window_for(config: ModelConfig, tokenizer: layout.RowFormat, window: int | None) -> int:
    """The window that was given, or else the model's default."""
    longest = longest_window(config)
    if window is None:
        window = tokenizer.manner.usual_window(longest)
    if window > longest:
        raise XLNetError(
            f"window is {window}, but this model has only {longest} positions. "
            "Leave it out: a longer text is read in several windows."
        )
    return window


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _is_lone(values: Any) -> bool:
    if isinstance(values, Mapping):
        values = values.get("text", values.get("question"))
    return isinstance(values, str)


def each(values: Any, name: str = "texts") -> Iterator[Any]:
    """The inputs of a task. A lone string or dict is one input, not a list of letters or keys."""
    if _is_lone(values):
        return iter([values])
    # A set has no order for results to follow, and a table iterates over its column names.
    if not (isinstance(values, bytes | Mapping | set | frozenset) or hasattr(values, "columns")):
        try:  # the items of a pyarrow array are scalars of its own
            return (value.as_py() if hasattr(value, "as_py") else value for value in values)
        except TypeError:
            pass
    raise XLNetError(
        f"{name} must be a list, not {type(values).__name__}. Pass a list, or a table's column."
    )


def parsed(values: Any, parse: Callable[[Any], Item], name: str = "texts") -> Iterator[Item]:
    """What `parse` makes of each input. Its errors gain that input's index."""
    for index, value in enumerate(each(values, name)):
        try:
            item = parse(value)
        except XLNetError as error:
            raise ItemError(index, str(error)) from None
        yield item


def warning_of_unknown(tokenizer: Tokenizer, values: Any, name: str) -> Iterator[Any]:
    """The inputs, with one warning if the vocabulary lacks most characters of any of them."""
    is_said = False
    for value in each(values, name):
        if not is_said and (is_said := Coverage(tokenizer).add(value).is_poor):
            # It quotes no text, as servers log warnings.
            warn(
                "Most characters of a text are unknown to the model's vocabulary, so its result "
                "says little about that text. `model.tokenizer.unknown(text)` lists such parts."
            )
        yield value


def require_pair(tokenizer: Tokenizer, item: Any, file: object) -> None:
    if tokenizer.manner.pairs and isinstance(item, str):
        raise XLNetError(
            f"The model was trained on pairs of texts, but {file} gives single ones. Name both "
            f"columns with {option_name('text_column')} and {option_name('pair_column')}."
        )


def collected(results: Iterable[Item], values: Any, progress: bool) -> list[Item]:
    """The results for these inputs, with a bar on standard error if `progress` is set."""
    if not progress:
        return list(results)
    from tqdm import tqdm

    total = 1 if _is_lone(values) else len(values) if isinstance(values, Sized) else None
    before = CHUNK_SHARE.set(1 / 8)
    try:
        return list(tqdm(results, total=total, unit=" inputs"))
    finally:
        CHUNK_SHARE.reset(before)


def text(value: Any, what: str = "each input") -> str:
    if not isinstance(value, str):
        raise XLNetError(f"Expected a str for {what}, but got {value!r:.60}. Pass text.")
    return str(value)  # NumPy has a subclass of its own


def one_text(value: Any) -> str:
    """A text, or a dict that holds one and no second."""
    if isinstance(value, Mapping) and "text" in value and value.get("text_pair") is None:
        return text(value["text"], '"text"')
    return text(value)


def strings(values: Any, name: str) -> list[str]:
    return [text(value, f"each of the {name}") for value in each(values, name)]


def fields(value: Any, *names: str) -> list[Any]:
    """The parts of an input that is given as a tuple, or as a dict with these keys."""
    if isinstance(value, Mapping) and all(name in value for name in names):
        return [value[name] for name in names]
    if is_list(value) and len(value) == len(names):
        return list(value)
    raise XLNetError(
        f"Each input must be ({', '.join(names)}) or a dict with those keys, "
        f"not {value!r:.60}. Pass a list of them."
    )


def text_pair(value: Any) -> tuple[str, str | None]:
    if isinstance(value, Mapping) and "text" in value:
        second = value.get("text_pair")
        value = one_text(value) if second is None else (value["text"], second)
    if is_list(value) and len(value) == 2:
        return text(value[0], "each half of a pair"), text(value[1], "each half of a pair")
    if isinstance(value, str):
        return str(value), None
    raise XLNetError(
        f'Cannot read {value!r:.60}. Pass a str, a pair of them, or a dict with "text" '
        'and, for a pair, "text_pair".'
    )


def token_pair(
    tokenizer: Tokenizer,
    first: str,
    second: str | None,
    max_length: int | None,
    side: str | None = None,
) -> tuple[list[int], list[int] | None]:
    return layout.cut(tokenizer, *tokenizer.pair_ids(first, second), max_length, side)


def token_pairs(
    tokenizer: Tokenizer, texts: Iterable[Text], max_length: int | None, side: str | None = None
) -> Iterator[tuple[list[int], list[int] | None]]:
    return parsed(texts, lambda value: token_pair(tokenizer, *text_pair(value), max_length, side))


Tokens = str | Sequence[int] | Ints  # a text, or its token ids


def is_ids(value: Any) -> bool:
    return is_list(value) and not any(isinstance(each, str) for each in value[:2])


def ids_of(backend: Backend, value: Tokens) -> list[int]:
    if not is_ids(value):
        return backend.tokenizer.ids(one_text(value))
    if not len(value):
        return []
    count = backend.token_count
    ids: list[int] = checks.indices("A list of token ids", value, count, ("length",)).tolist()
    return ids


def special_id(tokenizer: Tokenizer, name: str) -> int | None:
    return next((n for n in sorted(tokenizer.special_ids) if tokenizer.piece(n) == name), None)


def word_ids(backend: Backend, word: Any, name: str) -> list[int]:
    """The tokens of a word or a phrase after a space, of a special token's name, or of ids."""
    if not isinstance(word, str):
        ids = ids_of(backend, word if is_list(word) else [word])
    elif (special := special_id(tokenizer := backend.tokenizer, word)) is not None:
        ids = [special]
    elif tokenizer.unknown(word):
        raise XLNetError(f"The vocabulary cannot spell {word!r:.40}. Take it out of {name}.")
    else:
        ids = tokenizer.ids(f" {word.strip()}") if word.strip() else []
    if not ids:
        raise XLNetError(f"{name} has an empty entry. Take it out.")
    return ids


def words_option(meaning: str) -> Any:
    def listed(name: str, words: Any) -> list[Any]:
        return [x.tolist() if hasattr(x, "tolist") else x for x in each(words, name)]

    kind = list[str | int | list[int]]
    return option(None, meaning, listed, kind=kind, action="append", metavar="WORD")
