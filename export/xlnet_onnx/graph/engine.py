"""The graphs that only our engine runs. `running/encoder.py` feeds them.

One graph serves every segment, so that the weights are packed once. The caller works out who sees
whom, and keeps the position keys and the cache. G counts blocks of rows, and C the cache's slots.
"""

import numpy as np

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.attention import Attention
from xlnet_ref.spec.backbone import Backbone
from xlnet_ref.spec.model import Parameters

from . import bert
from .attention import LayerRows, ScoreInputs, make_pairs, mix, score_bias
from .backbone import SegmentInputs, content_rows, start_streams
from .builder import Axes, Value
from .inference import Graph
from .layer import layers
from .masks import sees_anything
from .ops import embed, flat_rows
from .relative import projected


def engine_graph(g: Graph, p: Parameters, config: ModelConfig) -> None:
    """Tokens to the final states of `read_rows`, and to `early_rowsN` rows of layer N's input."""
    token_BT = g.input("input_ids", np.int64, ["batch", "length"])
    read_BN = g.input("read_rows", np.int64, ["batch", "read"])
    if isinstance(p.backbone, Backbone):
        *early, h_ND = two_streams(g, p.backbone, config, token_BT, read_BN)
    else:
        real_BT = g.floats(g.input("real", np.bool_, ["batch", "length"]))
        segment_id_BT = g.input("token_type_ids", np.int64, ["batch", "length"])
        position_BT = g.input("position_ids", np.int64, ["batch", "length"])
        segment = SegmentInputs(token_BT, real_BT, segment_id_BT, read_BN, position_BT=position_BT)
        *early, h_ND = bert.backbone(g, p.backbone, config, segment)
    g.output("final_states", h_ND, np.float32, ["final", config.d_model])
    counts = [g.input(f"early_rows{n}", np.int64, [1]) for n in range(len(early))]
    # onnxruntime runs the last of these first, so each layer's input is freed as that layer ends.
    shown = [g.Slice(early[n], [0], counts[n]) for n in reversed(range(len(early)))]
    g.output("early_states", g.Concat(*shown, axis=0), np.float32, ["early", config.d_model])


def two_streams(
    g: Graph, p: Backbone, config: ModelConfig, token_BT: Value, read_BN: Value
) -> list[Value]:
    query_count = g.input("query_count", np.int64, [1])
    x_BQD = start_streams(g, p, embed(g, p.embedding_VD, token_BT), query_count)
    with g.within("view"):
        rows = g.size(x_BQD, 1)
        content_N, asking_N = content_rows(g, token_BT, rows), flat_rows(g, read_BN, rows)
        slot_NH3 = g.input("slots", np.int64, ["tokens", config.n_head, 3])
        view = in_blocks(g, config, "all", slot_NH3, None, content_N)
        last_view = in_blocks(g, config, "read", slot_NH3, asking_N, content_N)
    return layers(g, p.layers, config, g.Flatten(x_BQD, axis=2, name="embedding"), view, last_view)


def in_blocks(
    g: Graph,
    config: ModelConfig,
    which: str,
    slot_NH3: Value,
    asking_N: Value | None,
    content_N: Value,
) -> LayerRows:
    """Rows attend a block at a time, each block against only the offsets that it needs."""
    axes = [f"{which}.blocks", "batch", f"{which}.rows", "slots"]
    visible_GBQC = g.floats(g.input(f"{which}.visible", np.bool_, axes))
    different_GBQC = g.floats(g.input(f"{which}.different", np.bool_, axes))
    column_BQC = g.input(f"{which}.columns", np.int32, axes[1:])
    offset_GR = g.input(f"{which}.offsets", np.int64, [axes[0], f"{which}.offsets"])
    pairs = make_pairs(g, config, visible_GBQC, different_GBQC, column_BQC)
    sees_anything_GBQ1 = sees_anything(g, visible_GBQC)
    by_block = g.shape(
        g.size(visible_GBQC, 1), g.size(visible_GBQC, 0), g.size(visible_GBQC, 2), -1
    )

    def attend(p: Attention, depth: int, q_NO: Value, k_NO: Value, v_NO: Value) -> Value:
        k_BHCE = cached(g, config, f"key{depth}", k_NO, slot_NH3)
        v_BHCE = cached(g, config, f"value{depth}", v_NO, slot_NH3)
        table_HRE = g.input(f"position.key{depth}", g.options.dtype, table_axes(config))

        def block(q_BQO: Value, hiding: Value, different: Value, offset_R: Value) -> Value:
            r_HER = g.Transpose(g.Gather(table_HRE, offset_R, axis=1), perm=[0, 2, 1])
            these = ScoreInputs(hiding, different, pairs.column_BHQK)
            bias_BHQC = score_bias(g, p.terms, q_BQO, r_HER, these)
            u_HE = p.terms.content_bias_HE
            return mix(g, q_BQO, k_BHCE, v_BHCE, bias_BHQC, u_HE, keys_are_split=True)

        q_GBQO = g.Transpose(g.Reshape(q_NO, by_block), perm=[1, 0, 2, 3])
        stacks = q_GBQO, pairs.hiding_B1QK, pairs.different_B1QK, offset_GR
        if g.options.for_gpu:  # it takes all rows at once, and has no Scan
            q_BQO, hiding, different = (g.Squeeze(stack, [0]) for stack in stacks[:3])
            mixed_GBQO = block(q_BQO, hiding, different, g.Reshape(offset_GR, [-1]))
        else:
            mixed_GBQO = g.scan(block, *stacks)
        return g.Transpose(g.Mul(mixed_GBQO, sees_anything_GBQ1), perm=[1, 0, 2, 3])

    return LayerRows(asking_N, content_N, attend)


def cached(g: Graph, config: ModelConfig, name: str, new_NO: Value, slot_NH3: Value) -> Value:
    """The cache with the new rows in their slots. Bound to its own input, it is not copied."""
    axes = cache_axes(config, "batch", "slots")
    old_BHCE = g.input(f"memory.{name}", g.options.dtype, axes)
    new_NHE = g.Reshape(new_NO, [-1, config.n_head, config.d_head])
    cache_BHCE = g.ScatterND(old_BHCE, slot_NH3, new_NHE, output=f"next.{name}")
    g.output(cache_BHCE, cache_BHCE, g.options.dtype, axes)
    return cache_BHCE


def cache_axes(config: ModelConfig, batch: str, slots: str) -> Axes:
    return [batch, config.n_head, slots, config.d_head]


def table_axes(config: ModelConfig) -> Axes:
    return [config.n_head, "offsets", config.d_head]


def positions_graph(g: Graph, p: Parameters, config: ModelConfig) -> None:
    """The sinusoids of some offsets to each layer's position keys."""
    assert isinstance(p.backbone, Backbone)
    encoding_DR = g.input("sinusoids", np.float32, [config.d_model, "offsets"])
    for depth, layer in enumerate(p.backbone.layers):
        with g.within(f"layer{depth}/attention"):
            keys_HRE = projected(g, layer.attention.position_DHE, encoding_DR)
        g.output(f"position.key{depth}", keys_HRE, g.options.dtype, table_axes(config))


def best_graph(g: Graph, _: Parameters, config: ModelConfig) -> None:
    """A language model's logits to its most likely allowed tokens, for a beam search."""
    logits_1NV = g.input("logits", np.float32, [1, "rows", config.vocab_size])
    allowed_V = g.floats(g.input("allowed", np.bool_, [config.vocab_size]))
    open_1NV = g.Add(logits_1NV, g.Mul(g.Sub(allowed_V, 1.0), 1e30))
    count = g.input("count", np.int64, [1])
    best_1NK, token_1NK = g.node("TopK", 2, open_1NV, count, output="best")
    p_1NK = g.GatherElements(g.Softmax(logits_1NV), token_1NK, axis=2)  # WebGPU has no LogSoftmax
    g.output(best_1NK, best_1NK, np.float32, [1, "rows", "count"])
    g.output("probabilities", p_1NK, np.float32, [1, "rows", "count"])
    g.output(token_1NK, token_1NK, np.int64, [1, "rows", "count"])  # WebGPU cannot copy int64


def zeros_graph(g: Graph, _: Parameters, config: ModelConfig) -> None:
    """An empty cache, made on the device."""
    zeros = g.Expand(g.options.dtype.type(0), g.input("shape", np.int64, [4]), output="zeros")
    g.output(zeros, zeros, g.options.dtype, cache_axes(config, "batch", "slots"))


def move_graph(g: Graph, _: Parameters, config: ModelConfig) -> None:
    """Some rows and slots of a cache to a new one, without leaving the device."""
    new_axes = cache_axes(config, "new_batch", "new_slots")
    source_BHC = g.input("sources", np.int64, new_axes[:3])
    for name in (f"{x}{depth}" for depth in range(config.n_layer) for x in ("key", "value")):
        old_BHCE = g.input(f"memory.{name}", g.options.dtype, cache_axes(config, "batch", "slots"))
        new_BHCE = g.Gather(g.Flatten(old_BHCE, axis=3), source_BHC, output=f"next.{name}")
        g.output(new_BHCE, new_BHCE, g.options.dtype, new_axes)
