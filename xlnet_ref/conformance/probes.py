"""Properties that every XLNet has. Each compares a port with itself, and seeks one mistake.

Many things can break a property. So a probe names its mistake only where a comparison `proves` it,
mostly by changing what must not matter, and only if the checks that it leans on have not failed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from ..call.checks import MAX_WINDOW
from .cases import Array
from .port import (
    VOCABULARY,
    WIDTH,
    Edit,
    Port,
    PortLostError,
    ProvenError,
    WrongAnswerError,
    changing,
)

Test = Callable[[Port, Generator], None]
LENGTH = 8
FAR = 560  # further than the limit that ports most often have built in
COARSE = 1e-3  # for probes whose large numbers magnify rounding. Their mistakes are far larger.


@dataclass(frozen=True)
class Probe:
    name: str
    test: Test
    mistake: str
    leans_on: tuple[str, ...]  # earlier probes, or golden cases
    draws: int  # of its inputs


PROBES: list[Probe] = []


def seeks(mistake: str, *leans_on: str, draws: int = 3) -> Callable[[Test], str]:
    """The decorated name becomes the probe's, so that later ones can lean on it."""

    def register(test: Test) -> str:
        first = [probe.name for probe in PROBES[:1]]
        name = test.__name__.replace("_", " ")
        PROBES.append(Probe(name, test, mistake, (*first, *leans_on), draws))
        return name

    return register


def _tokens(rng: Generator, length: int = LENGTH, batch: int = 1) -> Array:
    return rng.integers(VOCABULARY, size=(batch, length))


def _changed(tokens: Array, where: Any) -> Array:
    changed = tokens.copy()
    changed[:, where] = (changed[:, where] + 1) % VOCABULARY
    return changed


def _predicting(order: Array, step: int) -> dict[str, Array]:
    """Masks for one step of this order. With one target, the output's rows cannot be mixed up."""
    rank = np.full(LENGTH, -1)
    rank[order] = np.arange(len(order))
    hidden = (rank >= 0) & (rank >= rank[:, None])
    return {"perm_mask": 1.0 * hidden[None], "target_mapping": np.eye(LENGTH)[None, order[[step]]]}


def _logits(model: Any, tokens: Array, **keywords: Any) -> Array:
    return np.asarray(model(input_ids=tokens, **keywords).logits, np.float64)


def _after(model: Any, earlier: Array, tokens: Array, **earlier_keywords: Any) -> Array:
    mems = model(input_ids=earlier, use_mems=True, **earlier_keywords).mems
    return _logits(model, tokens, mems=mems, use_mems=True)


def _built(**values: Array | float) -> Edit:
    """Replaces the tensors whose names end so, with `__` for a dot. A row may stand for all."""

    def edit(name: str, old: Array) -> Array:
        given = [new for end, new in values.items() if name.endswith("." + end.replace("__", "."))]
        return np.zeros_like(old) + given[0] if given else old

    return edit


# What the plain call allows.


@seeks("The same call gives different results. Is dropout on, or is something kept between calls?")
def a_call_repeats(port: Port, rng: Generator) -> None:
    model, tokens = port.model(), _tokens(rng)
    first = _logits(model, tokens)
    port.expect("logits", _logits(model, tokens), first, proves=True)
    if not port.differ(first, _logits(model, _changed(tokens, 0))):
        raise ProvenError("another token changes nothing", "The result ignores the tokens.")


def _expect_rows_apart(port: Port, tokens: Array, **keywords: Array) -> None:
    model = port.model()
    together = _logits(model, tokens, **keywords)
    for n, real in enumerate(keywords.get("attention_mask", np.ones_like(tokens)) == 1):
        alone = _logits(model, tokens[[n]], **{name: x[[n]] for name, x in keywords.items()})
        port.expect("logits", together[n, real], alone[0, real], proves=True)


MIXED = "A text's result depends on the other texts in its batch."
RESHAPED = "Look for a reshape in place of a transpose, or for one row that serves for all."


@seeks(f"{MIXED} {RESHAPED}")
def the_batch_changes_nothing(port: Port, rng: Generator) -> None:
    _expect_rows_apart(port, _tokens(rng, batch=3))


@seeks(f"{MIXED} It gets their attention_mask. {RESHAPED}", the_batch_changes_nothing)
def each_text_has_its_own_padding(port: Port, rng: Generator) -> None:
    real = np.arange(LENGTH) < rng.permutation(LENGTH)[:3, None] + 1
    real[0] = real[0, ::-1].copy()
    _expect_rows_apart(port, _tokens(rng, batch=3), attention_mask=1 * real)


@seeks(f"{MIXED} It gets their segment ids. {RESHAPED}", the_batch_changes_nothing)
def each_text_has_its_own_segments(port: Port, rng: Generator) -> None:
    _expect_rows_apart(port, _tokens(rng, batch=3), token_type_ids=_tokens(rng, batch=3) % 3)


@seeks(
    f"{MIXED} It shows only in long texts, as when attention goes in blocks.",
    the_batch_changes_nothing,
    each_text_has_its_own_padding,
    each_text_has_its_own_segments,
    draws=1,
)
def long_texts_keep_their_own_rows(port: Port, rng: Generator) -> None:
    real = 1 * (np.arange(FAR) >= np.array([[FAR // 3], [0]]))
    tokens, ids = _tokens(rng, FAR, 2), _tokens(rng, FAR, 2) % 3
    _expect_rows_apart(port, tokens, attention_mask=real, token_type_ids=ids)


@seeks("Padding is visible. attention_mask is 1 on real tokens, and must hide the others.")
def padding_changes_nothing(port: Port, rng: Generator) -> None:
    model, tokens = port.model(), _tokens(rng)
    real = np.pad(np.ones((1, LENGTH - 3), np.int64), ((0, 0), (2, 1)))
    padded, other = (
        _logits(model, text, attention_mask=real)[:, 2:-1]
        for text in (tokens, _changed(tokens, real[0] == 0))
    )
    port.expect("logits", other, padded, proves=True)
    port.expect("logits", padded, _logits(model, tokens[:, 2:-1]))


@seeks('same_length is applied although attn_type is "bi". It belongs to causal attention.')
def same_length_leaves_bidirectional_attention_alone(port: Port, rng: Generator) -> None:
    tokens = _tokens(rng)
    found = _logits(port.model(same_length=True), tokens)
    port.expect("logits", found, _logits(port.model(), tokens), proves=True)


@seeks("The softmax fails on large scores. Subtract each row's own maximum before exp.", draws=1)
def shifting_the_scores_changes_nothing(port: Port, rng: Generator) -> None:
    """A score is its head's shift plus 0, 1 or 2, which float32 holds exactly."""
    embedding = rng.normal(size=(VOCABULARY, WIDTH))
    embedding[:, 0], embedding[:, 1] = 1, np.arange(VOCABULARY) % 3
    tokens, first = _tokens(rng, batch=2), np.eye(4)[0]

    def logits(shift: int) -> Array:
        keys = np.zeros((WIDTH, 3, 4))
        keys[0, :, 0], keys[1, :, 0] = 2 * shift * np.array([1, 0, -1]), 2
        biases = dict.fromkeys(["r_w_bias", "r_r_bias", "r_s_bias"], first)
        edit = _built(word_embedding__weight=embedding, k=keys, q=0, r=0, seg_embed=0, **biases)
        return _logits(port.model(edit=edit, n_layer=1), tokens)

    usual = logits(0)
    port.expect("logits", logits(1), usual)
    try:
        with np.errstate(all="ignore"):
            port.expect(
                "logits with scores near 1,000 and -1,000", logits(1000), usual, within=COARSE
            )
    except (NotImplementedError, PortLostError):
        raise
    except Exception as error:  # a port may stop at its own NaN
        raise ProvenError(error) from error


CLIPPED = "Offsets are clipped, or distant tokens are left out, although clamp_len is -1."


@seeks(CLIPPED)
def the_order_of_distant_tokens_matters(port: Port, rng: Generator) -> None:
    model, tokens = port.model(n_layer=1), _tokens(rng, FAR + 200)
    tokens[:, :200] = np.sort(tokens[:, :200])

    def order_matters(length: int) -> bool:
        turned = np.hstack([tokens[:, 199::-1], tokens[:, 200:length]])
        return port.differ(*(_logits(model, x)[:, -40:] for x in (tokens[:, :length], turned)))

    if not order_matters(FAR + 200):
        error = ProvenError if order_matters(201) else WrongAnswerError
        raise error("reversing the tokens that are over 512 away changes nothing")


PERIOD = 710  # 113 times 2 pi, to within 1e-4


def _expect_offsets_up_to(length: int, port: Port, rng: Generator) -> None:
    """One head attends only to two marked tokens, and weighs them by the sine of their offsets.

    So the results at the other tokens, which are all alike, repeat with the sine.
    """
    embedding = rng.normal(size=(VOCABULARY, WIDTH))
    embedding[:, 0] = np.arange(VOCABULARY) < 2
    corner = np.zeros((WIDTH, 1, WIDTH))
    corner[0, 0, 0] = WIDTH**0.5
    biases = dict.fromkeys(["r_w_bias", "r_r_bias", "r_s_bias"], np.eye(WIDTH)[0])
    built = _built(
        word_embedding__weight=embedding, k=30 * corner, r=2 * corner, q=0, seg_embed=0, **biases
    )

    def one_head(name: str, value: Array) -> Array:
        has_heads = ".rel_attn." in name and "norm" not in name
        return built(name, value.reshape(*value.shape[:-2], 1, WIDTH) if has_heads else value)

    model = port.model(edit=one_head, n_layer=1, n_head=1, d_head=WIDTH)
    for step in (1, -1):
        try:
            found = _logits(model, np.arange(length).clip(max=2)[None, ::step].copy())[0, ::step]
        except (ValueError, MemoryError) as error:  # a limit that it states is no wrong answer
            raise NotImplementedError(f"the port refuses long texts: {error}") from error
        far, near = found[2 + PERIOD :], found[2:-PERIOD]
        if not np.abs(near[1:] - near[:-1]).max() > COARSE:
            raise WrongAnswerError("no offset changes anything")
        changes = np.abs(found[1:] - found[:-1]).max(axis=1) > port.tolerance
        if np.isfinite(found).all() and not changes[-3:].any():
            reach = step * int(np.flatnonzero(changes)[-1])
            raise ProvenError(f"offsets past about {reach:,} all give one result")
        port.expect(f"logits, {PERIOD} tokens further on,", far, near, within=COARSE)


@seeks(CLIPPED, draws=1)
def offsets_count_up_to_2048(port: Port, rng: Generator) -> None:
    _expect_offsets_up_to(2048, port, rng)


@seeks(CLIPPED, draws=1)
def offsets_count_up_to_the_longest_window(port: Port, rng: Generator) -> None:
    _expect_offsets_up_to(MAX_WINDOW, port, rng)


# Orders and targets.


@seeks("A target sees its own token, or a later one. perm_mask is 1 where i may not see j.")
def no_target_sees_itself_or_a_later_one(port: Port, rng: Generator) -> None:
    model, tokens, order = port.model(), _tokens(rng), rng.permutation(LENGTH)[:4]
    for step in range(len(order)):
        before, after = (
            _logits(model, x, **_predicting(order, step))
            for x in (tokens, _changed(tokens, order[step:]))
        )
        port.expect("logits", after, before, proves=True)


@seeks(
    "A row with no visible key attends to every key, as with a mask of -1e30, so the first "
    "target's own token leaks. That row must attend to nothing.",
    no_target_sees_itself_or_a_later_one,
)
def a_first_target_without_context_sees_nothing(port: Port, rng: Generator) -> None:
    model, tokens, masks = port.model(), _tokens(rng), _predicting(rng.permutation(LENGTH), 0)
    before, after = (
        _logits(model, x, **masks)[:, 0] for x in (tokens, _changed(tokens, slice(None)))
    )
    if np.isnan(before).any():
        mistake = "A row with no visible key gives NaN. That row must attend to nothing."
        raise ProvenError("the first target's logits are NaN", mistake)
    port.expect("logits", after, before, proves=True)


# Memory.


def _expect_one_pass(port: Port, rng: Generator, model: Any, *, proves: bool) -> None:
    earlier, tokens = _tokens(rng, 5), _tokens(rng)
    is_later = np.arange(5 + LENGTH) >= 5
    hidden = 1.0 * (is_later & ~is_later[:, None])[None]
    whole = _logits(model, np.hstack([earlier, tokens]), perm_mask=hidden)
    remembering = _after(model, earlier, tokens)
    port.expect("logits", whole[:, :5], _logits(model, earlier))  # or else the mask is at fault
    port.expect("logits", remembering, whole[:, 5:], proves=proves)


@seeks("Memory is not each layer's input: the first layer's depends on that layer's attention.")
def memory_equals_one_pass(port: Port, rng: Generator) -> None:
    model, texts = port.model(n_layer=1), (_tokens(rng, 5), _tokens(rng))
    causal = _after(model, *texts, perm_mask=1 - np.tri(5)[None])
    port.expect("logits", causal, _after(model, *texts), proves=True)
    _expect_one_pass(port, rng, port.model(), proves=False)


@seeks(
    "A deep layer is given the memory of another layer. Or its memory is wrong in some other way: "
    "that of two layers is right, and that of 24 is not.",
    memory_equals_one_pass,
    "transformers/plain_one_row",
)
def memory_equals_one_pass_in_24_layers(port: Port, rng: Generator) -> None:
    _expect_one_pass(port, rng, port.model("transformers/deep"), proves=True)


@seeks(
    "Padding is visible in memory. Keep the attention_mask of the remembered tokens.",
    padding_changes_nothing,
)
def padding_in_memory_changes_nothing(port: Port, rng: Generator) -> None:
    model, earlier, tokens = port.model(), _tokens(rng), _tokens(rng)
    padded, other = (
        _after(model, text, tokens, attention_mask=1 * (np.arange(LENGTH) >= 3)[None])
        for text in (earlier, _changed(earlier, slice(3)))
    )
    port.expect("logits", other, padded, proves=True)
    port.expect("logits", padded, _after(model, earlier[:, 3:], tokens))


@seeks(
    "Memory is cut, as by `mem_len or 512`, although a mem_len of null keeps everything.",
    memory_equals_one_pass,
    the_order_of_distant_tokens_matters,
)
def memory_with_no_limit_keeps_everything(port: Port, rng: Generator) -> None:
    model, earlier, tokens = port.model(n_layer=1), _tokens(rng, FAR + 100), _tokens(rng)
    earlier[:, :100] = rng.integers(VOCABULARY)
    if not port.differ(
        *(_after(model, x, tokens) for x in (earlier, _changed(earlier, slice(100))))
    ):
        raise ProvenError("replacing the oldest 100 of 660 remembered tokens changes nothing")


# Heads.


@seeks(
    "The summary reads a pad. With padding on the right, it must read the last real token.",
    padding_changes_nothing,
)
def a_summary_never_reads_padding(port: Port, rng: Generator) -> None:
    model, tokens = port.model("transformers/classification"), _tokens(rng)
    padded, other = (
        _logits(model, text, attention_mask=1 * (np.arange(LENGTH) < 5)[None])
        for text in (tokens, _changed(tokens, slice(5, None)))
    )
    port.expect("logits", other, padded, proves=True)
    port.expect("logits", padded, _logits(model, tokens[:, :5]))


# Dropout, for a port that offers it.

RATE = 0.25
UNSCALED = "Dropout is not rescaled. Divide what is kept by 1 - rate"


def _dropping(port: Port, **values: Array | float) -> tuple[Any, Array]:
    """A model with dropout, and the final state of a text that is one token over and over.

    The first layer gives a constant, whatever is dropped in it, and the head changes nothing.
    """
    if getattr(port.model(), "supports_dropout", False) is not True:
        raise NotImplementedError("the port does not declare supports_dropout = True")
    _dropped_states(port.model(), np.random.default_rng(0), texts=1)  # a process declines only now
    fixed: dict[str, Any] = {"word_embedding__weight": np.eye(VOCABULARY, WIDTH), "r": 0}
    fixed |= {"0__ff__layer_norm__weight": 0, "0__ff__layer_norm__bias": np.cos(np.arange(WIDTH))}
    built, no_bias = _built(**fixed, **values), changing("lm_loss.bias", np.zeros_like)
    model = port.model(edit=lambda name, x: no_bias(name, built(name, x)), dropout=RATE)
    usual = _logits(model, np.zeros((1, 16), np.int64))[0, :, :WIDTH]
    if np.ptp(usual, axis=0).max() > COARSE or not usual.all():
        raise ProvenError("some states are dropped", "Dropout is on without dropout_rng.")
    return model, usual[0]


def _dropped_states(model: Any, rng: Generator, texts: int = 256) -> Array:
    """[N, D], of many such texts."""
    tokens = np.zeros((texts, 16), np.int64)
    if hasattr(model, "loss_and_gradients"):
        step = model.loss_and_gradients(input_ids=tokens, labels=tokens, dropout_rng=rng)
    else:
        step = model(input_ids=tokens, dropout_rng=rng)
    if getattr(step, "logits", None) is None:
        raise NotImplementedError("the port's loss_and_gradients gives no logits")
    return np.asarray(step.logits, np.float64)[..., :WIDTH].reshape(-1, WIDTH)


@seeks(f"{UNSCALED}.", "transformers/plain", draws=1)
def dropout_has_its_rate_and_scale(port: Port, rng: Generator) -> None:
    last = {"1__ff__layer_norm__weight": 0, "1__ff__layer_norm__bias": 1}
    model, usual = _dropping(port, **last)
    found = _dropped_states(model, rng)
    dropped = found == 0
    if abs(dropped.mean() - RATE) > 0.015:  # eight standard errors
        mistake = "Dropout has the wrong rate. The config's `dropout` is the share that is dropped."
        raise ProvenError(
            f"{dropped.mean():.0%} of the final states is dropped, not {RATE:.0%}", mistake
        )
    port.expect("what is kept", found, usual / (1 - RATE) * ~dropped, proves=True)
    by_text = dropped.reshape(256, -1, WIDTH)
    for axis, what in enumerate(["texts", "tokens", "channels"]):
        if np.diff(by_text, axis=axis).mean() < 2 * RATE * (1 - RATE) - 0.02:
            mistake = f"Dropout gives several {what} one mask. Each entry needs its own draw."
            raise ProvenError(f"neighbouring {what} are dropped together", mistake)


def _expect_mean_update(port: Port, rng: Generator, **update: Array) -> None:
    """A small update moves the last layer's state in proportion, so dropout must keep its mean."""
    silent: dict[str, Any] = {"o": 0, "layer_2__weight": 0, "layer_2__bias": 0}
    model, usual = _dropping(port, **silent | update)
    found, move = _dropped_states(model, rng), usual - _dropping(port, **silent)[1]
    mean = np.ma.masked_equal(found, 0).mean(axis=0).data * (1 - RATE)
    share = 1 + (mean - usual) @ move / (move @ move)
    if not abs(share - 1) < RATE / 2:
        error = ProvenError if np.isfinite(share) else WrongAnswerError
        raise error(f"with dropout, the block's mean update is {share:.0%} of what it should be")


@seeks(
    f"{UNSCALED}, in attention too.", dropout_has_its_rate_and_scale, "transformers/plain", draws=1
)
def dropout_keeps_the_mean_of_attention(port: Port, rng: Generator) -> None:
    _expect_mean_update(port, rng, o=rng.normal(0, 0.03, (WIDTH, 3, 4)))


@seeks(
    f"{UNSCALED}, in the feed-forward block too.",
    dropout_has_its_rate_and_scale,
    "transformers/plain",
    draws=1,
)
def dropout_keeps_the_mean_of_the_feed_forward_block(port: Port, rng: Generator) -> None:
    _expect_mean_update(port, rng, layer_2__weight=rng.normal(0, 0.03, (WIDTH, 10)))
