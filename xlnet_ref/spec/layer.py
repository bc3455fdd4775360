"""One layer: attention, then a feed-forward block, each followed by a residual and a norm."""

from dataclasses import dataclass

from .activations import ACTIVATIONS
from .arrays import Array, Backward
from .attention import Attention, MaskAndPositions, attention
from .config import Config, Run
from .ops import Linear, Norm, dropout, layer_norm, linear


@dataclass(frozen=True)
class FeedForward:
    expand: Linear
    contract: Linear


@dataclass(frozen=True)
class Layer:
    attention: Attention
    attention_norm: Norm
    feed_forward: FeedForward
    feed_forward_norm: Norm


def feed_forward(
    p: FeedForward, config: Config, x_BQD: Array, run: Run
) -> tuple[Array, Backward[tuple[FeedForward, Array]]]:
    """y = W2 activation(W1 x + b1) + b2, for each row alone."""
    inner_BQF, expand_backward = linear(p.expand, x_BQD)
    active_BQF, activation_backward = ACTIVATIONS[config.ff_activation](inner_BQF)
    kept_BQF, dropout_backward = dropout(active_BQF, config.dropout, run.rng)
    y_BQD, contract_backward = linear(p.contract, kept_BQF)
    run.show(inner=inner_BQF, active=active_BQF, update=y_BQD)

    def backward(dy_BQD: Array) -> tuple[FeedForward, Array]:
        dcontract, dkept_BQF = contract_backward(dy_BQD)
        dactive_BQF = dropout_backward(dkept_BQF)
        dinner_BQF = activation_backward(dactive_BQF)
        dexpand, dx_BQD = expand_backward(dinner_BQF)
        run.show(d_update=dy_BQD, d_active=dactive_BQF, d_inner=dinner_BQF)
        return FeedForward(dexpand, dcontract), dx_BQD

    return y_BQD, backward


def add_and_norm(
    p: Norm, config: Config, x_BQD: Array, update_BQD: Array, run: Run
) -> tuple[Array, Backward[tuple[Norm, Array, Array]]]:
    """y = LayerNorm(x + dropout(update))."""
    kept_BQD, dropout_backward = dropout(update_BQD, config.dropout, run.rng)
    y_BQD, norm_backward = layer_norm(p, x_BQD + kept_BQD, config.layer_norm_eps)
    run.show(output=y_BQD)

    def backward(dy_BQD: Array) -> tuple[Norm, Array, Array]:
        run.show(d_output=dy_BQD)
        dp, dsum_BQD = norm_backward(dy_BQD)
        return dp, dsum_BQD, dropout_backward(dsum_BQD)

    return y_BQD, backward


def layer(
    p: Layer, config: Config, x_BQD: Array, context_BKD: Array, view: MaskAndPositions, run: Run
) -> tuple[Array, Backward[tuple[Layer, Array, Array]]]:
    """middle = LayerNorm(x + attention(x, context)); y = LayerNorm(middle + FF(middle)).

    This is `paper.update` for every row. Where that adds to dKV, this returns dcontext.
    """
    first, second = run.within("attention"), run.within("feed_forward")
    attention_BQD, attention_backward = attention(
        p.attention, config, x_BQD, context_BKD, view, first
    )
    middle_BQD, first_backward = add_and_norm(p.attention_norm, config, x_BQD, attention_BQD, first)
    update_BQD, feed_forward_backward = feed_forward(p.feed_forward, config, middle_BQD, second)
    y_BQD, second_backward = add_and_norm(
        p.feed_forward_norm, config, middle_BQD, update_BQD, second
    )

    def backward(dy_BQD: Array) -> tuple[Layer, Array, Array]:
        # An array that is used twice, as around each residual, gets the sum of both gradients.
        dsecond_norm, dmiddle_direct, dupdate_BQD = second_backward(dy_BQD)
        dfeed_forward, dmiddle_by_update = feed_forward_backward(dupdate_BQD)
        dfirst_norm, dx_direct, dheard_BQD = first_backward(dmiddle_direct + dmiddle_by_update)
        dattention, dx_by_query, dcontext_BKD = attention_backward(dheard_BQD)
        dp = Layer(dattention, dfirst_norm, dfeed_forward, dsecond_norm)
        return dp, dx_direct + dx_by_query, dcontext_BKD

    return y_BQD, backward
