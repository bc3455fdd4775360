"""From tokens to the final states of the rows that are read."""

from xlnet_ref.spec import bert
from xlnet_ref.spec.backbone import Backbone

from ..graph.builder import Value
from . import ops
from .forward import Forward
from .layer import View, layer


def as_texts(g: Forward, x_ND: Value) -> Value:
    return ops.reshape(g, x_ND, g.size(g.feed("token"), 0), -1, g.config.d_model)


def as_rows(g: Forward, x_BND: Value) -> Value:
    return ops.reshape(g, x_BND, -1, g.config.d_model)


def look_up(g: Forward, table_VD: Value, feed: str) -> Value:
    return ops.take(g, table_VD, g.Reshape(g.feed(feed), [-1]))


def xlnet(g: Forward, p: Backbone) -> tuple[Value, list[Value]]:
    """The states, and each layer's part of the next memory."""
    rate, has_queries = g.config.dropout, "query_start" in g.feeds
    x_ND = look_up(g, g.weight(p.embedding_VD), "token")
    if has_queries:
        query_ND = look_up(g, g.weight(p.query_start_11D), "query_start")
        x_ND = as_rows(g, ops.join(g, as_texts(g, x_ND), as_texts(g, query_ND)))
    x_ND = g.dropout(x_ND, rate)
    encoding_ND = g.dropout(look_up(g, g.feed("sinusoids"), "offset"), rate)
    kept = []
    for depth, layer_p in enumerate(p.layers):
        with g.within(f"layer{depth}"):
            context_BKD = as_texts(g, x_ND)
            if has_queries:
                context_BKD = ops.part(g, context_BKD, 0, g.size(g.feed("token"), 1))
            if "keep_start" in g.feeds:
                context_BKD = ops.join(g, g.feed(f"memory{depth}"), context_BKD)
                kept.append(g.Slice(context_BKD, g.feed("keep_start"), g.feed("keep_stop"), [1]))
            x_ND, rows = _rows(g, x_ND, depth)
            x_ND = layer(g, layer_p, x_ND, as_rows(g, context_BKD), View(rows, encoding_ND))
    return g.dropout(x_ND, rate), kept


def bert_like(g: Forward, p: bert.Backbone) -> Value:
    tables = {"token": p.embedding_VD, "position": p.position_AD, "segment_id": p.segment_SD}
    terms = [look_up(g, g.weight(t), feed) for feed, t in tables.items() if t is not None]
    if "learns" in g.feeds:
        terms[0] = ops.scaled_gradient(g, terms[0], g.floats(g.feed("learns")))
    x_ND = g.dropout(g.norm(p.norm, ops.add(g, *terms)), g.config.dropout)
    for depth, layer_p in enumerate(p.layers):
        with g.within(f"layer{depth}"):
            asking_ND, rows = _rows(g, x_ND, depth)
            x_ND = layer(g, layer_p, asking_ND, x_ND, View(rows))
    return x_ND


def _rows(g: Forward, x_ND: Value, depth: int) -> tuple[Value, str]:
    """The last layer feeds no other, so rows that nobody reads can stop before it."""
    if depth < g.config.n_layer - 1:
        return x_ND, "every"
    return look_up(g, x_ND, "read"), "read"
