"""What an input will cost, for the limits and the queues. Every task is counted here."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from xlnet_ref.call.backend import Backend
from xlnet_ref.decoding.blanks import around_blanks, with_blanks
from xlnet_ref.decoding.decoder import held_keys
from xlnet_ref.tasks import fill, pipeline_spans, rerank
from xlnet_ref.tasks.embed import own_length
from xlnet_ref.tasks.filler import reads_once
from xlnet_ref.tasks.generate_options import with_saved
from xlnet_ref.tasks.inputs import window_for
from xlnet_ref.tasks.seq2seq import usual_limit
from xlnet_ref.tasks.task import as_trained
from xlnet_ref.text.coverage import strings_in
from xlnet_ref.text.tokenizer.settings import WINDOW

from .inputs import Call

_BLANK_TOKENS = 32  # a blank's call of the model costs about as much as reading these


@dataclass(frozen=True)
class Cost:
    """At most: a text may end before its limit."""

    tokens: int  # that the model reads or holds, over all labels, options, windows and beams
    new_tokens: int = 0  # that it writes, one step after another
    likely: int | None = None  # fewer than `tokens`, for sharing out batches and queues


def cost(backend: Backend, call: Call, value: Any) -> Cost:
    call = replace(call, options=as_trained(backend, call.options))
    return _BY_TASK.get(call.task.name, _one_row)(backend, call, value)


def _count(backend: Backend, value: Any) -> int:
    return sum(len(backend.tokenizer.ids(text)) for text in strings_in(value))


def _row(backend: Backend, call: Call, own: int) -> int:
    """With its special tokens, and cut if the request says so."""
    tokens = own + len(backend.tokenizer.layout.ids(()))
    return min(tokens, getattr(call.options, "max_length", None) or tokens)


def _one_row(backend: Backend, call: Call, value: Any) -> Cost:
    return Cost(_row(backend, call, _count(backend, value)))


def _rerank(backend: Backend, call: Call, value: Any) -> Cost:
    tokens = _one_row(backend, call, value).tokens
    is_cut = rerank.cuts_pairs(backend) and not call.options.max_length
    return Cost(min(tokens, (is_cut and own_length(backend)) or tokens))


def _zero_shot(backend: Backend, call: Call, value: Any) -> Cost:
    shared = _count(backend, [value, call.options.template])
    return Cost(sum(_row(backend, call, shared + _count(backend, x)) for x in call.options.labels))


def _choose(backend: Backend, call: Call, value: Any) -> Cost:
    shared = _count(backend, [value["context"], value["question"]])
    return Cost(sum(_row(backend, call, shared + _count(backend, x)) for x in value["options"]))


def _answer(backend: Backend, call: Call, value: Any) -> Cost:
    """Each of the overlapping windows repeats the question."""
    usual = backend.tokenizer.manner.window or WINDOW
    usual = pipeline_spans.WINDOW if backend.tokenizer.conventions.pipeline_answers else usual
    window, context = call.options.window or usual, _count(backend, value["context"])
    asked = _row(backend, call, _count(backend, value["question"]))
    room = max(window - asked, window // 4)
    further = math.ceil(max(context - room, 0) / min(call.options.stride or room // 2, room))
    return Cost((1 + further) * (asked + min(context, room)))


def _fill(backend: Backend, call: Call, value: Any) -> Cost:
    options, tokens = call.options, _one_row(backend, call, value).tokens
    blanks = len(around_blanks(backend.tokenizer, value)) - 1
    beams = options.samples or max(options.top_k or 0, fill.MIN_BEAMS)
    length = min(tokens, window_for(backend.config, backend.tokenizer, options.window))
    rows = 1 if tokens == length else beams  # once a window has moved, each beam has its own
    each = 1 if reads_once(backend, rows, length, blanks, beams) else length
    tokens += _count(backend, options.candidates)
    return Cost(tokens + blanks * _BLANK_TOKENS + max(blanks - 1, 0) * beams * each, blanks)


def _generate(backend: Backend, call: Call, value: Any) -> Cost:
    options = with_saved(backend, call.options)
    tokens = _row(backend, call, _count(backend, [value, options.priming, options.stop]))
    held = held_keys(backend, options.num_beams, tokens, call.new_tokens) - call.new_tokens
    return Cost(held + _count(backend, call.options.bad_words), call.new_tokens)


def _seq2seq(backend: Backend, call: Call, value: Any) -> Cost:
    tokenizer, options, how = backend.tokenizer, call.options, backend.config.seq2seq
    text, template = (value, None) if isinstance(value, str) else (value["text"], value["template"])
    assert how is not None
    source, most = _one_row(backend, call, text).tokens, options.max_new_tokens or usual_limit(how)
    likely = min(source, most)
    if template:  # no limit applies to it
        likely = most = len(with_blanks(tokenizer, around_blanks(tokenizer, template))[0])
    held = partial(held_keys, backend, options.num_beams, source)
    return Cost(held(most), most, held(likely))


_BY_TASK: dict[str, Callable[[Backend, Call, Any], Cost]] = {
    "rerank": _rerank,
    "zero_shot": _zero_shot,
    "choose": _choose,
    "answer": _answer,
    "fill": _fill,
    "generate": _generate,
    "seq2seq": _seq2seq,
}
