"""One layer: attention, then a feed-forward block, each followed by a residual and a norm."""

from collections.abc import Sequence

from xlnet_ref.spec import bert
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.config import Config
from xlnet_ref.spec.layer import FeedForward, Layer
from xlnet_ref.spec.ops import Norm

from .activations import bias_and_activation
from .attention import LayerRows, attention
from .builder import Value
from .inference import Graph
from .ops import layer_norm, norm_weights, products


def feed_forward(g: Graph, p: FeedForward, config: Config, x_ND: Value) -> Value:
    """W2 activation(W1 x + b1). `add_and_norm` adds b2, along with the residual."""
    inner_NF = products(g, g.narrowed(x_ND), "input")("expand", p.expand.weight_OI.T)
    bias_F = g.weight("expand.bias", p.expand.bias_O.astype(g.options.dtype))
    active_NF = bias_and_activation(g, config.ff_activation, inner_NF, bias_F)
    return products(g, active_NF, "active")("contract", p.contract.weight_OI.T)


def add_and_norm(
    g: Graph, p: Norm, config: Config, x_ND: Value, update_ND: Value, bias_D: Array | None
) -> Value:
    """y = LayerNorm(x + update + bias), in float32."""
    update_ND = g.widened(update_ND)
    bias = [] if bias_D is None else [g.weight("update.bias", bias_D)]
    eps = float(config.layer_norm_eps)
    # On the CPU, the fused operator is five times slower than the separate ones.
    if g.options.for_gpu and g.options.fused:
        weights = norm_weights(g, p)
        return g.SkipLayerNormalization(
            update_ND, x_ND, *weights, *bias, epsilon=eps, name="output"
        )
    return layer_norm(g, p, g.Add(g.Add(update_ND, *bias) if bias else update_ND, x_ND), eps)


def after_attention(
    g: Graph,
    p: Layer | bert.BertLayer,
    config: Config,
    x_ND: Value,
    attention_ND: Value,
    bias_D: Array | None = None,
) -> Value:
    with g.within("attention"):
        middle_ND = add_and_norm(g, p.attention_norm, config, x_ND, attention_ND, bias_D)
    with g.within("feed_forward"):
        update_ND = feed_forward(g, p.feed_forward, config, middle_ND)
        bias_D = p.feed_forward.contract.bias_O
        return add_and_norm(g, p.feed_forward_norm, config, middle_ND, update_ND, bias_D)


def layers(
    g: Graph, p: Sequence[Layer], config: Config, x_ND: Value, view: LayerRows, last_view: LayerRows
) -> list[Value]:
    """The input of each layer, then the final states.

    The last layer feeds no other, so its view can leave out the rows that nobody reads.
    """
    states = [x_ND]
    for depth, layer_p in enumerate(p):
        view = last_view if depth == len(p) - 1 else view
        with g.within(f"layer{depth}"):
            with g.within("attention"):
                attention_ND = attention(g, layer_p.attention, x_ND, view, depth)
            x_ND = after_attention(g, layer_p, config, g.rows(x_ND, view.asking_N), attention_ND)
        states.append(x_ND)
    return states
