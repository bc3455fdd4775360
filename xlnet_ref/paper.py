"""XLNet in one file, forward and backward, to be read beside the paper.

    XLNet           Yang et al., arXiv 1906.08237, version 2. Numbers with no name refer to it.
    Transformer-XL  Dai et al., arXiv 1901.02860. The equations that we use have no numbers.

It reads one text, one position at a time, in float64 and without dropout. Nothing is done for
speed: `xlnet_ref.spec` is the same model in batches, and the tests hold it to this file. It takes
no config: the norms' epsilon is fixed at 1e-12, and offsets are never clamped.

    x        the tokens. Positions i and j count from 0, and the paper's from 1.
    z        a factorization order: the positions, shuffled. The tokens themselves never move.
    c        the cutting point: z[:c] is given, and z[c:] are the targets to predict.
    h, g     the content stream and the query stream: a vector for each position
    segment  for each position, the part of the input that it is in, such as question or passage

In einsum, d is the model's width, n a head, e a head's width, and j a position that is attended to.

A function returns its result y and a `backward`. Writing dy for the objective's gradient with
respect to y, `backward(dy, dp)` returns the gradient of the function's input, and adds the
gradients of its parameters p to dp. On a first reading, skip every `backward`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
States = dict[int, Array]  # a vector for each position
Backward = Callable[..., Any]


# The parameters. Both streams use the same ones.


@dataclass
class Affine:
    weight: Array
    bias: Array


@dataclass
class Layer:
    W_q: Array  # [d, n, e]  makes queries
    W_kE: Array  # [d, n, e]  makes keys from content
    W_kR: Array  # [d, n, e]  makes keys from distance
    W_v: Array  # [d, n, e]  makes values
    W_o: Array  # [d, n, e]  joins the heads
    u: Array  # [n, e]  the query's bias towards content,
    v: Array  # [n, e]  towards distance,
    b: Array  # [n, e]  and towards segments
    s: Array  # [2, n, e]  the keys s+ for "the same segment" and s- for "another"
    attention_norm: Affine
    expand: Affine
    contract: Affine
    feed_forward_norm: Affine
    gelu: Callable[[float], tuple[float, float]]


@dataclass
class Theta:
    e: Array  # [vocabulary, d]  the word embedding
    w: Array  # [d]  what the query stream starts from
    layers: list[Layer]
    bias: Array  # [vocabulary]  not in the paper: the released model adds it to the logits


# 1. Who may see whom (sections 2.2 and 2.3)


@dataclass
class Sees:
    """For each position of each stream, the set of positions that it attends to."""

    h: dict[int, set[int]]
    g: dict[int, set[int]]


def sees_in_paper(z: Sequence[int], c: int) -> Sees:
    """h at z_t sees z_≤t, which includes its own token. g at z_t sees z_<t, which does not.

    Partial prediction: only the targets, which come last and so see the most, need a g.
    """
    return Sees(
        h={z[t]: set(z[: t + 1]) for t in range(len(z))},
        g={z[t]: set(z[:t]) for t in range(c, len(z))},
    )


def sees_as_released(z: Sequence[int], c: int) -> Sees:
    """The released model departs from the paper: the given tokens z_≤c all see each other.

    None of them is predicted, so that gives nothing away. With c = len(z) there is no target and
    no g, and h is an ordinary bidirectional Transformer: that is fine-tuning.
    """
    sees = sees_in_paper(z, c)
    return Sees(h=sees.h | {i: set(z[:c]) for i in z[:c]}, g=sees.g)


# 2. The objective (sections 2.2 and 2.3), after the two that it is compared with (section 2.1)


def autoregressive(theta: Theta, x: Sequence[int]) -> float:
    """Equation 1: the sum over t of log p(x_t | x_<t), each from the state of the token before.

    The product rule makes it exact, but no state ever sees what is on its right. x starts with
    a token that is given, such as <s>.
    """
    left_only = Sees(h={t: set(range(t + 1)) for t in range(len(x))}, g={})
    h = two_streams(theta, x, [0] * len(x), left_only, [])[0][-1]
    return sum(float(predict(theta, h[t - 1])[0][x[t]]) for t in range(1, len(x)))


def masked(theta: Theta, x: Sequence[int], m: Sequence[bool], mask_id: int) -> float:
    """Equation 2, which is BERT's: the sum of log p(x_t | x_hat) over the t where m_t is true.

    Every state sees both sides. But the masked tokens are predicted as if they were independent,
    and x_hat holds a <mask>, which no real text does. The objective below has neither fault.
    """
    x_hat = [mask_id if m[t] else x[t] for t in range(len(x))]
    everything = Sees(h={t: set(range(len(x))) for t in range(len(x))}, g={})
    H = two_streams(theta, x_hat, [0] * len(x), everything, [])[0][-1]
    return sum(float(predict(theta, H[t])[0][x[t]]) for t in range(len(x)) if m[t])


def log_likelihood(
    theta: Theta, x: Sequence[int], segment: Sequence[int], sees: Sees, memory: Sequence[States]
) -> tuple[float, Backward]:
    """Equation 5, for one order: the sum over t > c of log p(x at z_t | x at z_<t).

    Training draws a new z for every text, and climbs this gradient. With c = 0 it is equation 3.
    """
    _, g, streams_backward = two_streams(theta, x, segment, sees, memory)
    log_p, predict_backward = {}, {}
    for i in g:
        log_p[i], predict_backward[i] = predict(theta, g[i])

    def backward(dtheta: Theta) -> None:
        dg = {i: predict_backward[i](np.arange(len(theta.e)) == x[i], dtheta) for i in g}
        dh = {i: np.zeros_like(theta.w) for i in sees.h}  # nothing reads the last layer's h
        streams_backward(dh, dg, dtheta)

    return sum(float(log_p[i][x[i]]) for i in g), backward


def predict(theta: Theta, g: Array) -> tuple[Array, Backward]:
    """Equation 4: p(X = x) is proportional to exp(e(x) . g). Returns log p for every x."""
    log_p = log_softmax(theta.e @ g + theta.bias)

    def backward(dlog_p: Array, dtheta: Theta) -> Any:
        dlogits = dlog_p - np.exp(log_p) * dlog_p.sum()
        dtheta.e += np.outer(dlogits, g)
        dtheta.bias += dlogits
        return dlogits @ theta.e

    return log_p, backward


# 3. Two-stream attention (section 2.3, and in full in appendix A.2)


def two_streams(
    theta: Theta, x: Sequence[int], segment: Sequence[int], sees: Sees, memory: Sequence[States]
) -> tuple[list[States], States, Backward]:
    """Returns h before each layer and after the last, and g after the last.

    One state cannot both hide a token, to predict it, and show it, to predict the later ones.
    So h starts from the token, and g from a vector that is the same at every position.
    """
    h = [{i: theta.e[x[i]] for i in sees.h}]
    g = {i: theta.w for i in sees.g}
    layer_backwards = []
    for m, p in enumerate(theta.layers):
        new_h, g, layer_backward = layer(p, h[m], g, memory[m] if memory else {}, segment, sees)
        h.append(new_h)
        layer_backwards.append(layer_backward)

    def backward(dh: States, dg: States, dtheta: Theta) -> None:
        for m in reversed(range(len(theta.layers))):
            dh, dg = layer_backwards[m](dh, dg, dtheta.layers[m])
        for i in dh:
            dtheta.e[x[i]] += dh[i]
        for i in dg:
            dtheta.w += dg[i]

    return h, g, backward


def layer(
    p: Layer, h: States, g: States, memory: States, segment: Sequence[int], sees: Sees
) -> tuple[States, States, Backward]:
    """The two updates of section 2.3, with the memory of section 2.4:

        g at z_t  ←  Attention(Q = g at z_t, KV = [memory, h at z_<t])
        h at z_t  ←  Attention(Q = h at z_t, KV = [memory, h at z_≤t])

    Keys and values always come from h. Nothing ever attends to g.
    """
    new_h, new_g, h_backward, g_backward = {}, {}, {}, {}
    for i in g:
        KV = memory | {j: h[j] for j in sees.g[i]}
        new_g[i], g_backward[i] = update(p, i, g[i], KV, segment)
    for i in h:
        KV = memory | {j: h[j] for j in sees.h[i]}
        new_h[i], h_backward[i] = update(p, i, h[i], KV, segment)

    def backward(dnew_h: States, dnew_g: States, dp: Layer) -> tuple[States, States]:
        dKV = {j: np.zeros_like(state) for j, state in (memory | h).items()}
        dg = {i: g_backward[i](dnew_g[i], dp, dKV) for i in g}
        dh = {i: h_backward[i](dnew_h[i], dp, dKV) for i in h}
        # h served as Q, and as KV for both streams. The memory's part of dKV goes no further:
        # that is the stop-gradient SG of Transformer-XL, section 3.2.
        return {i: dh[i] + dKV[i] for i in h}, dg

    return new_h, new_g, backward


def update(
    p: Layer, i: int, Q: Array, KV: States, segment: Sequence[int]
) -> tuple[Array, Backward]:
    """Appendix A.2: hat = LayerNorm(Q + RelAttn(Q, KV)), and y = LayerNorm(hat + PosFF(hat))."""
    attended, attention_backward = rel_attn(p, i, Q, KV, segment)
    hat, hat_backward = layer_norm(p.attention_norm, Q + attended)
    fed, feed_backward = pos_ff(p, hat)
    y, y_backward = layer_norm(p.feed_forward_norm, hat + fed)

    def backward(dy: Array, dp: Layer, dKV: States) -> Any:
        dsum = y_backward(dy, dp.feed_forward_norm)
        dsum = hat_backward(dsum + feed_backward(dsum, dp), dp.attention_norm)
        return dsum + attention_backward(dsum, dp, dKV)

    return y, backward


# 4. Relative positions and segments (Transformer-XL, section 3.3; XLNet, section 2.5)


def rel_attn(
    p: Layer, i: int, Q: Array, KV: States, segment: Sequence[int]
) -> tuple[Array, Backward]:
    """Position i takes a weighted mean of the values in the set KV, once for each head.

    The first target's set is empty if nothing is given or remembered. Its sum is then zero.
    """
    H = np.reshape(list(KV.values()), (len(KV), len(Q)))
    A, scores_backward = scores(p, i, Q, list(KV), H, segment)
    P = np.exp(log_softmax(A))
    value = np.einsum("jd,dne->jne", H, p.W_v)
    a = np.einsum("jn,jne->ne", P, value)

    def backward(dy: Array, dp: Layer, dKV: States) -> Any:
        dp.W_o += np.einsum("d,ne->dne", dy, a)
        da = np.einsum("d,dne->ne", dy, p.W_o)
        dvalue = np.einsum("jn,ne->jne", P, da)
        dp.W_v += np.einsum("jd,jne->dne", H, dvalue)
        dP = np.einsum("ne,jne->jn", da, value)
        dQ, dH = scores_backward(P * (dP - (P * dP).sum(axis=0)), dp)
        dH += np.einsum("jne,dne->jd", dvalue, p.W_v)
        for j, dstate in zip(KV, dH, strict=True):
            dKV[j] += dstate
        return dQ

    return np.einsum("ne,dne->d", a, p.W_o), backward


def scores(
    p: Layer, i: int, Q: Array, J: list[int], H: Array, segment: Sequence[int]
) -> tuple[Array, Backward]:
    """How strongly position i attends to each position j in J, whose states are the rows of H.

        A[j] =   (q + u) . k[j]            what is at j?        Transformer-XL's terms (a) and (c)
               + (q + v) . W_kR R(i - j)   how far away is it?  Transformer-XL's terms (b) and (d)
               + (q + b) . s[i, j]         in my segment?       section 2.5

    Nothing else in the model knows of positions, so i - j is how g learns where it stands.
    The released model divides A by the root of a head's width, and counts memory as segment 0.
    """
    R = sinusoid(i - np.array(J), len(Q))
    is_other = np.array([segment[i] != (segment[j] if j >= 0 else 0) for j in J], int)
    q = np.einsum("d,dne->ne", Q, p.W_q)
    k = np.einsum("jd,dne->jne", H, p.W_kE)
    r = np.einsum("jd,dne->jne", R, p.W_kR)
    s = p.s[is_other]
    root = math.sqrt(q.shape[1])
    A = ((q + p.u) * k + (q + p.v) * r + (q + p.b) * s).sum(axis=2) / root

    def backward(dA: Array, dp: Layer) -> tuple[Array, Array]:
        dterm = dA[:, :, None] / root
        du, dv, db = (dterm * k).sum(axis=0), (dterm * r).sum(axis=0), (dterm * s).sum(axis=0)
        dk, dr, ds = dterm * (q + p.u), dterm * (q + p.v), dterm * (q + p.b)
        dq = du + dv + db
        dp.u += du
        dp.v += dv
        dp.b += db
        dp.W_q += np.einsum("d,ne->dne", Q, dq)
        dp.W_kE += np.einsum("jd,jne->dne", H, dk)
        dp.W_kR += np.einsum("jd,jne->dne", R, dr)
        dp.s[0] += ds[is_other == 0].sum(axis=0)
        dp.s[1] += ds[is_other == 1].sum(axis=0)
        return np.einsum("ne,dne->d", dq, p.W_q), np.einsum("jne,dne->jd", dk, p.W_kE)

    return A, backward


def sinusoid(distances: Array, d: int) -> Array:
    """A row of R for each distance: d/2 sines, then d/2 cosines. It has no parameters."""
    angle = np.outer(distances, 10000 ** (-np.arange(0, d, 2) / d))
    return np.concatenate([np.sin(angle), np.cos(angle)], axis=1)


# 5. Memory (section 2.4; Transformer-XL, section 3.2)


def remember(memory: Sequence[States], h: list[States], mem_len: int) -> list[States]:
    """The memory for the text that follows: the last `mem_len` states that each layer was given.

    That text starts at position 0 again, so these move to ..., -2, -1. Only i - j matters, so they
    need no other change, and the order z under which they were computed can be forgotten.
    As in a config, a `mem_len` of 0 keeps them all.
    """
    T, oldest = len(h[0]), -mem_len or -math.inf
    kept = []
    for m in range(len(h) - 1):
        states = (memory[m] if memory else {}) | h[m]
        kept.append({j - T: states[j] for j in sorted(states) if j - T >= oldest})
    return kept


# 6. From sets to masks (figure 1c and appendix A.7)


def masks(z: Sequence[int], c: int) -> tuple[Array, Array]:
    """`sees_as_released` as two tables, for h and for g, with [i, j] true if i sees j.

    Let rank[j] be the place of j in z. Then j is in z_<t exactly if rank[j] < t.
    With c = 0 these are the paper's masks. Only the targets' rows of g's table are used.
    """
    rank = np.argsort(z)
    i, j = rank[:, None], rank[None, :]
    return (j <= i) | (j < c), j < i


def masked_rel_attn(
    p: Layer, i: int, Q: Array, H: Array, visible: Array, segment: Sequence[int]
) -> Any:
    """`rel_attn` as every fast code has it: score all of H = [memory, h], and then hide some.

    `visible` is row i of a mask. A score of -inf gets the weight 0, just as if j were not in the
    set. All positions now share one H, so they can be computed together, as matrix products.
    """
    J = list(range(len(visible) - len(H), len(visible)))
    seen = np.array([j < 0 or visible[j] for j in J])  # memory comes before every order
    if not seen.any():  # a softmax cannot give weights that are all 0: see docs/spec.md
        return np.zeros_like(Q)
    A, _ = scores(p, i, Q, J, H, segment)
    P = np.exp(log_softmax(np.where(seen[:, None], A, -np.inf)))
    value = np.einsum("jd,dne->jne", H, p.W_v)
    return np.einsum("jn,jne,dne->d", P, value, p.W_o)


# 7. The parts that every Transformer has


def log_softmax(scores: Array) -> Any:
    return scores - np.logaddexp.reduce(scores, axis=0)


def layer_norm(p: Affine, x: Array) -> tuple[Array, Backward]:
    sigma = math.sqrt(x.var() + 1e-12)
    unit = (x - x.mean()) / sigma

    def backward(dy: Array, dp: Affine) -> Any:
        dp.weight += dy * unit
        dp.bias += dy
        dunit = dy * p.weight
        return (dunit - dunit.mean() - unit * (dunit * unit).mean()) / sigma

    return p.weight * unit + p.bias, backward


def pos_ff(p: Layer, x: Array) -> tuple[Array, Backward]:
    inner = p.expand.weight @ x + p.expand.bias
    active, slope = np.transpose([p.gelu(each) for each in inner])

    def backward(dy: Array, dp: Layer) -> Any:
        dp.contract.weight += np.outer(dy, active)
        dp.contract.bias += dy
        dinner = (dy @ p.contract.weight) * slope
        dp.expand.weight += np.outer(dinner, x)
        dp.expand.bias += dinner
        return dinner @ p.expand.weight

    return p.contract.weight @ active + p.contract.bias, backward


def gelu(x: float) -> tuple[float, float]:
    """x times the normal distribution function, and its slope. transformers uses this form."""
    cdf = (1 + math.erf(x / math.sqrt(2))) / 2
    return x * cdf, cdf + x * math.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def gelu_tanh(x: float) -> tuple[float, float]:
    """The approximation that the authors' code uses, and its slope."""
    a, b = math.sqrt(2 / math.pi), 0.044715
    cdf = (1 + math.tanh(a * (x + b * x**3))) / 2
    return x * cdf, cdf + 2 * x * cdf * (1 - cdf) * a * (1 + 3 * b * x**2)


# 8. The symbols' names in a checkpoint


def parameters(
    tensors: Mapping[str, Array], gelu: Callable[[float], tuple[float, float]] = gelu
) -> Theta:
    """A language model's tensors, without copying. For a `dtheta`, pass zeros of their shapes."""

    def affine(name: str) -> Affine:
        return Affine(tensors[f"{name}.weight"], tensors[f"{name}.bias"])

    def layer_at(name: str) -> Layer:
        return Layer(
            W_q=tensors[f"{name}.rel_attn.q"],
            W_kE=tensors[f"{name}.rel_attn.k"],
            W_kR=tensors[f"{name}.rel_attn.r"],
            W_v=tensors[f"{name}.rel_attn.v"],
            W_o=tensors[f"{name}.rel_attn.o"],
            u=tensors[f"{name}.rel_attn.r_w_bias"],
            v=tensors[f"{name}.rel_attn.r_r_bias"],
            b=tensors[f"{name}.rel_attn.r_s_bias"],
            s=tensors[f"{name}.rel_attn.seg_embed"],
            attention_norm=affine(f"{name}.rel_attn.layer_norm"),
            expand=affine(f"{name}.ff.layer_1"),
            contract=affine(f"{name}.ff.layer_2"),
            feed_forward_norm=affine(f"{name}.ff.layer_norm"),
            gelu=gelu,
        )

    depth = sum(name.endswith(".rel_attn.q") for name in tensors)
    return Theta(
        e=tensors["transformer.word_embedding.weight"],
        w=tensors["transformer.mask_emb"][0, 0],
        layers=[layer_at(f"transformer.layer.{m}") for m in range(depth)],
        bias=tensors["lm_loss.bias"],
    )
