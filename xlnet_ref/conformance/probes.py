"""Naming a port's mistake from outside.

A probe is a property that every XLNet has. It compares a port with itself, and points to one
mistake. They run in this order, from the simplest mistake on, as one mistake can break several.

A remedy is a change to the checkpoint that undoes a mistake in the plain forward pass. If a port
fails the plain case, and passes it after one such change, then that is the mistake it makes.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ..checkpoint.safetensors_file import read_tensors
from .cases import PLAIN, Edit, Port, WrongAnswerError, case_folder, read_case

Array = NDArray[Any]
Probe = Callable[[Port, Generator], None]
PROBES: list[tuple[Probe, str]] = []
VOCABULARY, LENGTH = 17, 8
FAR = 560  # further than any limit that a port is likely to have built in


def points_to(mistake: str) -> Callable[[Probe], None]:
    return lambda probe: PROBES.append((probe, mistake))


def _tokens(rng: Generator, length: int = LENGTH, batch: int = 1) -> Array:
    return rng.integers(VOCABULARY, size=(batch, length))


def _changed(tokens: Array, where: Any) -> Array:
    changed = tokens.copy()
    changed[:, where] = (changed[:, where] + 1) % VOCABULARY
    return changed


def _predicting(targets: Array, batch: int = 1) -> dict[str, Array]:
    """Masks that predict `targets` in their order, which is also the order of the output."""
    rank = np.full(LENGTH, -1)
    rank[targets] = np.arange(len(targets))
    hidden = (rank >= 0) & (rank >= rank[:, None])
    return {
        "perm_mask": np.tile(hidden.astype(float), (batch, 1, 1)),
        "target_mapping": np.tile(np.eye(LENGTH)[targets], (batch, 1, 1)),
    }


def _logits(model: Any, tokens: Array, **keywords: Any) -> Array:
    return np.asarray(model(input_ids=tokens, **keywords).logits, np.float64)


def _after(model: Any, earlier: Array, tokens: Array, **earlier_keywords: Any) -> Array:
    mems = model(input_ids=earlier, use_mems=True, **earlier_keywords).mems
    return _logits(model, tokens, mems=mems, use_mems=True)


@points_to("A text's result depends on the other texts in its batch.")
def the_batch_changes_nothing(port: Port, rng: Generator) -> None:
    model, tokens = port.model(), _tokens(rng, batch=3)
    port.expect("logits", _logits(model, tokens)[1:2], _logits(model, tokens[1:2]))


@points_to("Segment ids are used as they are. Only whether two are equal may matter.")
def renaming_segments_changes_nothing(port: Port, rng: Generator) -> None:
    model, tokens, ids = port.model(), _tokens(rng), _tokens(rng) % 3
    renamed = _logits(model, tokens, token_type_ids=(ids + 1) % 3)
    port.expect("logits", renamed, _logits(model, tokens, token_type_ids=ids))


@points_to("Padding is visible. attention_mask is 1 on real tokens, and must hide the others.")
def padding_changes_nothing(port: Port, rng: Generator) -> None:
    model, tokens = port.model(), _tokens(rng)
    real = np.pad(np.ones((1, LENGTH - 3), np.int64), ((0, 0), (2, 1)))
    padded = _logits(model, tokens, attention_mask=real)[:, 2:-1]
    port.expect("logits", padded, _logits(model, tokens[:, 2:-1]))


@points_to("A target sees its own token, or a later one. perm_mask is 1 where i may not see j.")
def no_target_sees_itself_or_a_later_one(port: Port, rng: Generator) -> None:
    model, tokens, targets = port.model(), _tokens(rng), rng.permutation(LENGTH)[:4]
    before = _logits(model, tokens, **_predicting(targets))
    for step in range(len(targets)):
        after = _logits(model, _changed(tokens, targets[step:]), **_predicting(targets))
        port.expect("logits", after[:, : step + 1], before[:, : step + 1])


@points_to("A token's content row cannot see the token. It must, whatever perm_mask says.")
def the_content_stream_sees_itself(port: Port, rng: Generator) -> None:
    model, tokens = port.model(), _tokens(rng)
    hidden = _logits(model, tokens, perm_mask=np.eye(LENGTH)[None])
    port.expect("logits", hidden, _logits(model, tokens))


@points_to("The targets' probabilities are not one distribution: a target sees what it must not.")
def probabilities_sum_to_one(port: Port, rng: Generator) -> None:
    targets = rng.permutation(LENGTH)[:2]
    assignments = np.array(list(itertools.product(range(VOCABULARY), repeat=2)))
    tokens = _tokens(rng).repeat(len(assignments), axis=0)
    tokens[:, targets] = assignments
    logits = _logits(port.model(), tokens, **_predicting(targets, len(tokens)))
    log_p = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    joint = np.take_along_axis(log_p, assignments[..., None], axis=-1).sum(axis=(1, 2))
    port.expect("the total probability", np.exp(joint).sum(), np.array(1.0))


@points_to(
    "A row with no visible key attends to every key, as with a mask of -1e30, so the first "
    "target's own token leaks. That row must attend to nothing."
)
def a_first_target_without_context_sees_nothing(port: Port, rng: Generator) -> None:
    model, tokens, masks = port.model(), _tokens(rng), _predicting(rng.permutation(LENGTH))
    after = _logits(model, _changed(tokens, slice(None)), **masks)
    port.expect("logits", after[:, 0], _logits(model, tokens, **masks)[:, 0])


@points_to('With attn_type "uni", a token must see itself and the tokens to its left.')
def the_identity_order_is_causal_attention(port: Port, rng: Generator) -> None:
    tokens, later = _tokens(rng), 1 - np.tri(LENGTH)[None]
    causal = _logits(port.model(attn_type="uni"), tokens)
    port.expect("logits", causal, _logits(port.model(), tokens, perm_mask=later))


@points_to("Offsets are clipped, or distant tokens are left out, although clamp_len is -1.")
def the_order_of_distant_tokens_matters(port: Port, rng: Generator) -> None:
    model, tokens = port.model(n_layer=1), _tokens(rng, FAR + 200)
    tokens[:, :200] = np.sort(tokens[:, :200])
    turned = np.hstack([tokens[:, 199::-1], tokens[:, 200:]])
    before, after = (_logits(model, text)[:, -40:] for text in (tokens, turned))
    port.expect_change("reversing the tokens that are over 512 away", before, after)


def _expect_one_pass(port: Port, rng: Generator, model: Any) -> None:
    earlier, tokens = _tokens(rng, 5), _tokens(rng)
    is_later = np.arange(5 + LENGTH) >= 5
    hidden = 1.0 * (is_later & ~is_later[:, None])[None]
    whole = _logits(model, np.hstack([earlier, tokens]), perm_mask=hidden)
    port.expect("logits", _after(model, earlier, tokens), whole[:, 5:])


@points_to("Memory is not each layer's input, or offsets do not count it as standing just before.")
def memory_equals_one_pass(port: Port, rng: Generator) -> None:
    _expect_one_pass(port, rng, port.model())


@points_to("A deep layer is given the memory of another layer.")
def memory_equals_one_pass_in_24_layers(port: Port, rng: Generator) -> None:
    _expect_one_pass(port, rng, port.model("transformers/deep"))


@points_to("Padding is visible in memory. Keep the attention_mask of the remembered tokens.")
def padding_in_memory_changes_nothing(port: Port, rng: Generator) -> None:
    model, earlier, tokens = port.model(), _tokens(rng), _tokens(rng)
    padded = _after(model, earlier, tokens, attention_mask=1 * (np.arange(LENGTH) >= 3)[None])
    port.expect("logits", padded, _after(model, earlier[:, 3:], tokens))


@points_to("Memory is cut, as by `mem_len or 512`, although a mem_len of null keeps everything.")
def memory_with_no_limit_keeps_everything(port: Port, rng: Generator) -> None:
    model, earlier, tokens = port.model(n_layer=1), _tokens(rng, FAR + 100), _tokens(rng)
    earlier[:, :100] = rng.integers(VOCABULARY)
    before, after = (_after(model, x, tokens) for x in (earlier, _changed(earlier, slice(100))))
    port.expect_change("replacing the oldest 100 of 660 remembered tokens", before, after)


@points_to("The summary reads a pad. With padding on the right, it must read the last real token.")
def a_summary_never_reads_padding(port: Port, rng: Generator) -> None:
    model, tokens = port.model("transformers/classification"), _tokens(rng)
    padded = _logits(model, tokens, attention_mask=1 * (np.arange(LENGTH) < 5)[None])
    port.expect("logits", padded, _logits(model, tokens[:, :5]))


@points_to("With bi_data, the reversed half of the batch must get negated offsets.")
def reversed_text_reads_as_the_original(port: Port, rng: Generator) -> None:
    tokens = _tokens(rng)
    forward, backward = _logits(port.model(bi_data=True), np.vstack([tokens, tokens[:, ::-1]]))
    port.expect("logits", backward[::-1], forward)


@points_to('The wrong GELU: "gelu" is the erf form, and "gelu_new" is the tanh form.')
def the_two_gelus_differ(port: Port, rng: Generator) -> None:
    tokens = _tokens(rng, batch=16)
    erf, tanh = (_logits(port.model(ff_activation=f), tokens) for f in ("gelu", "gelu_new"))
    if np.array_equal(erf, tanh):
        raise WrongAnswerError("both names give the very same logits")


WIDTH, HEAD_WIDTH = 12, 4  # of the plain case
QUERY = (".q", "r_w_bias", "r_r_bias", "r_s_bias")  # every score is linear in these together


def _changing(names: str | tuple[str, ...], change: Callable[[Array], Array]) -> Edit:
    return lambda name, value: change(value) if name.endswith(names) else value


def _sinusoid_weights(change: Callable[[Array, Array], Array]) -> Edit:
    """`change` is given the rows of W_kR that meet the sines, and those that meet the cosines."""
    return _changing("rel_attn.r", lambda r: change(*np.split(r, 2)).reshape(r.shape))


def _turned(steps: int) -> Edit:
    """R(offset + steps) is R(offset) with each pair of sine and cosine turned by an angle."""
    angle = steps * 10000 ** (-np.arange(0, WIDTH, 2) / WIDTH)[:, None, None]
    cos, sin = np.cos(angle), np.sin(angle)
    return _sinusoid_weights(lambda s, c: np.stack([s * cos + c * sin, c * cos - s * sin]))


def _swapped_biases(tensors: dict[str, Array]) -> Edit:
    def edit(name: str, value: Array) -> Array:
        layer, _, own = name.rpartition(".")
        other = {"r_w_bias": "r_r_bias", "r_r_bias": "r_w_bias"}.get(own, own)
        return tensors[f"{layer}.{other}"]

    return edit


def _remedies(tensors: dict[str, Array]) -> list[tuple[str, Edit]]:
    return [
        (
            "Offsets are reversed: j - i for i - j.",
            _sinusoid_weights(lambda s, c: np.stack([-s, c])),
        ),
        ("Offsets are off by one: i - j + 1 for i - j.", _turned(1)),
        ("Offsets are off by one: i - j - 1 for i - j.", _turned(-1)),
        (
            "Sines and cosines are interleaved. All the sines must come first.",
            _sinusoid_weights(lambda s, c: np.stack([s, c], axis=1)),
        ),
        ("The cosines come before the sines.", _sinusoid_weights(lambda s, c: np.stack([c, s]))),
        (
            "Same and different segments are swapped. seg_embed[0] is for the same segment.",
            _changing("seg_embed", lambda keys: keys[::-1]),
        ),
        ("The biases r_w_bias and r_r_bias are swapped.", _swapped_biases(tensors)),
        (
            "Scores are scaled by the root of d_model. It must be d_head.",
            _changing(QUERY, lambda query: query * (WIDTH / HEAD_WIDTH) ** 0.5),
        ),
        (
            "Scores are not scaled. Divide them by the root of d_head.",
            _changing(QUERY, lambda query: query / HEAD_WIDTH**0.5),
        ),
    ]


def diagnose(port: Port) -> str | None:
    case = read_case(case_folder(PLAIN))
    for mistake, edit in _remedies(read_tensors(case_folder(PLAIN) / "model.safetensors")[0]):
        try:
            port.expect_outputs(port.model(edit=edit), case)
        except WrongAnswerError:
            continue
        return mistake
    return None
