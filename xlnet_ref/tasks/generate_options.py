"""The options of `generate`, and their defaults from generation_config.json."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..call.backend import Backend
from ..call.checks import MAX_WINDOW
from ..checkpoint.generation import END_OF_TEXT, generation_settings, is_whole
from ..decoding.beams import BeamOptions, beams_option, length_penalty_option, ngram_option
from ..decoding.sampling import GREEDY, Sampling
from ..errors import XLNetError, option_name
from ..files.known_keys import GENERATION
from ..options import bool_option, float_option, function_option, int_option, option, str_option
from ..text.tokenizer.settings import MIN_WINDOW
from . import inputs
from .inputs import Tokens
from .task import TaskOptions

MAX_NEW_TOKENS = 32
GENERATION_WINDOW = 2048  # wide, as past it the tokens may differ from those of transformers


@dataclass(frozen=True, kw_only=True)
class GenerateOptions(TaskOptions, BeamOptions, Sampling):
    """None leaves an option to generation_config.json."""

    num_beams: int = beams_option(None)
    length_penalty: float = length_penalty_option(None)
    no_repeat_ngram_size: int = ngram_option(None)
    window: int = int_option(
        GENERATION_WINDOW, "tokens read at once, and remembered", MIN_WINDOW, MAX_WINDOW
    )
    max_new_tokens: int = int_option(
        None, f"the most to write for each prompt (default: {MAX_NEW_TOKENS})", 0, 2**31
    )
    min_new_tokens: int = int_option(None, "no stop token comes before so many others", 0)
    bad_words: Iterable[Tokens | int] | None = inputs.words_option(
        "a word, a phrase or a token such as <eod> that is never written; may be repeated"
    )
    repetition_penalty: float = float_option(None, "above 1 avoids repeats", "[0.001, 1000000]")
    stop: Iterable[str | int] | None = option(
        None,
        "strings, or tokens such as <eod>, in place of the end of text",
        action="append",
        metavar="TEXT",
    )
    priming: str = str_option("", "a passage to read first, which steadies a short prompt")
    reread: int = int_option(2, "last tokens that each step reads together; 2 is transformers' way")
    ignore_generation_config: bool = bool_option(
        False, "take no default from generation_config.json"
    )
    stream: Callable[..., object] | None = function_option("gets each new part of the text")


def saved_settings(backend: Backend, options: GenerateOptions) -> dict[str, Any]:
    return {} if options.ignore_generation_config else generation_settings(backend.config.extra)


def is_sampling(options: GenerateOptions) -> bool:
    return options.part(Sampling) != GREEDY and options.temperature != 0


def with_saved(backend: Backend, options: GenerateOptions) -> GenerateOptions:
    """What the user left open is as generation_config.json says, or else at its default."""
    saved, given = saved_settings(backend, options), options.given()
    if "max_new_tokens" in given | saved:  # as in transformers, it wins
        saved.pop("max_length", None)
    if "num_beams" in given or is_sampling(options):
        saved.pop("num_beams", None)
    samples = saved.get("do_sample") and options.temperature != 0
    lacking = GENERATION.unfollowed(saved)
    if "num_beams" in saved:
        lacking += saved.keys() & {"num_beam_groups"}
        if samples or not is_whole(backend.config.extra):
            lacking.append("num_beams")
    if lacking:
        shown = ", ".join(f"{name}={saved[name]!r:.40}" for name in lacking)
        raise XLNetError(
            f"The model was saved with {shown} for generating, which generate does not take from "
            f"there. Pass {option_name('ignore_generation_config', True)}, with the options you "
            "want."
        )
    defaults: dict[str, Any] = {"max_new_tokens": MAX_NEW_TOKENS, "min_new_tokens": 0}
    defaults |= {"repetition_penalty": 1.0} | vars(BeamOptions())
    defaults |= {name: saved[name] for name in defaults if name in saved}
    beams = options.num_beams or defaults["num_beams"]
    if samples and beams == 1:
        defaults |= {"temperature": saved.get("temperature", 1), "top_p": saved.get("top_p")}
        defaults["top_k"] = saved.get("top_k", 50) or None
    ends = end_of_text(backend)
    if "stop_strings" in saved:
        defaults["stop"] = [*inputs.strings(saved["stop_strings"], "stop_strings"), *ends]
    if "bad_words_ids" in saved:  # transformers never bans an end of text by these
        words = inputs.each(saved["bad_words_ids"], "bad_words_ids")
        defaults["bad_words"] = [x for x in words if x not in ([end] for end in ends)]
    return options.part(GenerateOptions, **defaults)


def end_of_text(backend: Backend) -> list[int]:
    ends = backend.config.extra.get(
        "eos_token_id", END_OF_TEXT if backend.maybe_tokenizer else None
    )
    ends = generation_settings(backend.config.extra).get("eos_token_id", ends)
    return [end for end in (ends if isinstance(ends, list) else [ends]) if type(end) is int]
