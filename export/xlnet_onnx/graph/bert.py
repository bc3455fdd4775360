"""BERT, from XLNet's builders. Its scores have the content term alone."""

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.bert import BertAttention, BertBackbone

from .attention import mix
from .backbone import SegmentInputs
from .builder import Value
from .inference import Graph
from .layer import after_attention
from .masks import hiding_bias, sees_anything
from .ops import embed, flat_rows, layer_norm, linear, products


def positions(g: Graph, config: ModelConfig, segment: SegmentInputs) -> Value:
    if not config.positions_skip_padding:
        return g.indices(g.arange(g.size(segment.real_BT, 1)))
    padding = float(config.frozen_token or 0)
    if segment.embedded_BTD:
        return g.indices(g.Add(g.arange(g.size(segment.real_BT, 1)), int(padding) + 1))
    counts_BT = g.Min(g.Abs(g.Sub(g.floats(segment.token_BT), padding)), 1.0)
    return g.indices(g.Add(g.Mul(g.CumSum(counts_BT, 1), counts_BT), padding))


def start_stream(g: Graph, p: BertBackbone, config: ModelConfig, segment: SegmentInputs) -> Value:
    sum_BTD = segment.embedded_BTD or embed(g, p.embedding_VD, segment.token_BT)
    with g.within("start"):
        position = segment.position_BT or positions(g, config, segment)
        sum_BTD = g.Add(sum_BTD, g.Gather(g.weight("position", p.position_AD), position))
        if p.segment_SD is not None:
            table_SD = g.weight("segment", p.segment_SD)
            sum_BTD = g.Add(sum_BTD, g.Gather(table_SD, segment.segment_id_BT))
        x_BTD = layer_norm(g, p.norm, sum_BTD, config.layer_norm_eps)
        x_BTD = linear(g, p.widen, x_BTD, "widen") if p.widen else x_BTD
    return g.matrix(x_BTD, config.d_model, name="embedding")


def attention(
    g: Graph, p: BertAttention, heads: int, x_ND: Value, asking_N: Value | None, real_BT: Value
) -> Value:
    """Without the output's bias. The keys' bias is the same for all keys, so softmax ignores it."""
    width = len(p.query.bias_O)
    times = products(g, g.narrowed(x_ND), "input")
    q_NO = times("query", p.query.weight_OI.T, asking_N)
    k_NO = times("key", p.key.weight_OI.T)
    value_bias_O = g.weight("value.bias", p.value.bias_O.astype(g.options.dtype))
    v_NO = g.Add(times("value", p.value.weight_OI.T), value_bias_O)
    by_text = g.shape(g.size(real_BT, 0), -1, width)
    q_BQO, k_BKO, v_BKO = (g.Reshape(x_NO, by_text) for x_NO in (q_NO, k_NO, v_NO))
    # The same in every layer, so the runtime computes these once.
    rows = g.Div(g.size(asking_N, 0), g.size(real_BT, 0)) if asking_N else g.size(real_BT, 1)
    hiding_B1QK = g.Expand(g.Unsqueeze(hiding_bias(g, real_BT), [1, 2]), g.shape(rows, 1))
    mixed_BQO = mix(g, q_BQO, k_BKO, v_BKO, hiding_B1QK, p.query.bias_O.reshape(heads, -1))
    mixed_BQO = g.Mul(mixed_BQO, sees_anything(g, g.Unsqueeze(real_BT, [1])))
    mixed_NO = g.Reshape(mixed_BQO, [-1, width], name="mixed")
    return products(g, mixed_NO, "mixed")("update", p.output.weight_OI.T)


def backbone(g: Graph, p: BertBackbone, config: ModelConfig, segment: SegmentInputs) -> list[Value]:
    """The input of each layer, then the final states of the rows that are read."""
    states = [x_ND := start_stream(g, p, config, segment)]
    real_BT, asking_N = segment.real_BT, None
    for depth, layer_p in enumerate(p.layers):
        with g.within(f"layer{depth}"):
            if segment.read_BN and depth == len(p.layers) - 1:
                asking_N = flat_rows(g, segment.read_BN, g.size(real_BT, 1))
            with g.within("attention"):
                attention_ND = attention(
                    g, layer_p.attention, config.n_head, x_ND, asking_N, real_BT
                )
            bias_D = layer_p.attention.output.bias_O
            x_ND = after_attention(g, layer_p, config, g.rows(x_ND, asking_N), attention_ND, bias_D)
        states.append(x_ND)
    return states
