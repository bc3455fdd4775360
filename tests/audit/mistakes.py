"""The mistakes that ports of XLNet make, or that our tests once missed, each as one edit."""

from .mutant import Mutant
from .parts import file_of

# name: (module, right, wrong)
MISTAKES = {
    "the query stream sees itself": (
        "masks",
        "visible_BTK[np.arange(batch)",
        "(visible_BTK | itself_TK)[np.arange(batch)",
    ),
    "the order shows a target its own token": ("masks", " & ~is_target_BT[:, None, :]", ""),
    "the content stream cannot see itself": ("masks", "visible_BTK | itself_TK,", "visible_BTK,"),
    "the order is taken for the ranks": ("masks", "np.argsort(order_BT)", "order_BT"),
    "context sees the targets": (
        "masks",
        "(key_B1T < row_BT1) |",
        "(key_B1T < row_BT1) | ((row_BT1 < 0) & (key_B1T >= 0)) |",
    ),
    "a row with no visible key attends to all": ("ops", "0, -np.inf)", "0, -1e30)"),
    "offsets are off by one": (
        "relative",
        "memory_length + length - 1, -length, -1)",
        "memory_length + length, 1 - length, -1)",
    ),
    "offsets are reversed": ("relative", "offset[..., None] *", "-offset[..., None] *"),
    "offsets forget the memory": ("relative", "-length, -1)", "-length, -1) - memory_length"),
    "bi_data keeps the offsets' sign": (
        "relative",
        "[offset_R, -offset_R]",
        "[offset_R, offset_R]",
    ),
    "sines and cosines are interleaved": (
        "relative",
        "np.concatenate([np.sin(angle), np.cos(angle)], axis=-1)",
        "np.stack([np.sin(angle), np.cos(angle)], axis=-1).reshape(*offset.shape, -1)",
    ),
    "same and different segments are swapped": (
        "backbone",
        "!= keys.segment_id",
        "== keys.segment_id",
    ),
    "memory takes the first token's segment id": (
        "memory",
        "segment_id_BM = zero_BM if",
        "segment_id_BM = zero_BM + segment_id_BT[:, :1] if",
    ),
    "gradient flows into memory": (
        # Memory has no graph to flow back along, so its gradient is spread over the tokens.
        "memory",
        "dcontext_BKD[:, memory_BMD.shape[1] :]",
        "dcontext_BKD[:, memory_BMD.shape[1] :]"
        " + dcontext_BKD[:, : memory_BMD.shape[1]].sum(axis=1, keepdims=True)"
        " / content_BTD.shape[1]",
    ),
    "memory is taken from a layer's output": (
        "backbone",
        "return y_BND, context_BKD, backward",
        "full_BQD = layer(p, config, x_BQD, context_BKD, view, Run())[0]\n"
        "    return y_BND, prepend_memory(memory_BMD, full_BQD[:, :length])[0], backward",
    ),
    "padding in memory is visible": (
        "memory",
        "[memory.real_BM,",
        "[np.ones_like(memory.real_BM),",
    ),
    "reuse_len is ignored": ("memory", "min(reuse_len or length, length)", "length"),
    "content and position biases are swapped": (
        "attention",
        "    content_q = (q_BHQE",
        "    p = replace(p, content_bias_HE=p.position_bias_HE, position_bias_HE=p.content_bias_HE)"
        "\n    content_q = (q_BHQE",
    ),
    "scores are scaled by the model's width": (
        "attention",
        "math.sqrt(q_BHQE.shape[-1])",
        "math.sqrt(q_BHQE.shape[1] * q_BHQE.shape[-1])",
    ),
    "tanh GELU stands in for erf": ("activations", '"gelu": gelu_erf', '"gelu": gelu_tanh'),
    "erf GELU stands in for tanh": ("activations", '"gelu_new": gelu_tanh', '"gelu_new": gelu_erf'),
    "the summary reads a pad": (
        "heads",
        " - real_BT[:, ::-1].argmax(axis=1)",
        " + 0 * real_BT[:, 0]",
    ),
    "the tied embedding loses the head's gradient": ("model", "sum(dtied, ", "sum([], "),
    # These show only in a deep model, on a long text or with a long memory.
    "deep layers get the third layer's memory": (
        "backbone",
        "states_LBMD[depth]",
        "states_LBMD[min(depth, 2)]",
    ),
    "memory with no limit is cut at 512": ("memory", "(mem_len or stop)", "(mem_len or 512)"),
    "ranks overflow int8": (
        "masks",
        "np.argsort(order_BT),",
        "np.argsort(order_BT).astype(np.int8),",
    ),
    "offsets are clipped at 16": (
        "relative",
        "offset[..., None] *",
        "offset.clip(-16, 16)[..., None] *",
    ),
    "offsets are clipped at 512": (
        "relative",
        "offset[..., None] *",
        "offset.clip(-512, 512)[..., None] *",
    ),
    "the graph tests the length where it must test the number of keys": (
        "graph/relative",
        "g.Min(start, REACH)",
        "g.Where(g.Greater(length, REACH), g.Min(start, REACH), start)",
    ),
    "all blocks of attention take the first text's mask": (
        "running/encoder",
        "    column_BQK = widened(",
        "    if count > 1:\n        visible_GBQK = visible_GBQK[:, :1].repeat(batch, axis=1)\n"
        "    column_BQK = widened(",
    ),
    "one maximum serves the whole batch's cross-entropy": (
        "losses",
        "shifted = logits - logits.max(axis=-1, keepdims=True)",
        "shifted = logits - logits.max()",
    ),
    "every dropout mask starts at one place": (
        "training/feeds",
        "rng.integers(STARTS, size=4 * config.n_layer + 4)",
        "np.full(4 * config.n_layer + 4, rng.integers(STARTS))",
    ),
    "every step has the same dropout masks": (
        "training/feeds",
        "return rng.integers(STARTS,",
        "return np.random.default_rng(1).integers(STARTS,",
    ),
    "the repetition penalty ignores the prompt": (
        "tasks/generate",
        "penalize_repeats(score_V, seen,",
        "penalize_repeats(score_V, new,",
    ),
    "a blank sees the later blanks, and not the earlier ones": (
        "tasks/filler",
        "self._turn_BP, np.arange(self._turn_BP.shape[1])",
        "self._turn_BP, np.arange(self._turn_BP.shape[1])[::-1]",
    ),
}


def named_mistakes() -> list[Mutant]:
    mutants = []
    for name, (module, right, wrong) in MISTAKES.items():
        source = file_of(module).read_text()
        if source.count(right) != 1:
            raise SystemExit(
                f"{right!r} is no longer in {module}.py exactly once. "
                f"Update {name!r} in tests/audit/mistakes.py."
            )
        start = source.index(right)
        mutants.append(Mutant(f"mistake: {name}", module, start, start + len(right), wrong))
    return mutants
