"""Sizes that are refused before anything is allocated."""

from ..checkpoint.config import ModelConfig
from ..errors import XLNetError

MAX_WINDOW = 4096  # tokens in one call
MAX_ELEMENTS = 2**30  # in any one intermediate tensor


def check_window(length: int) -> None:
    if length > MAX_WINDOW:
        raise XLNetError(
            f"{length:,} tokens are more than the {MAX_WINDOW:,} that fit in one window. Pass the "
            "text in parts with `mems`, or use classify, embed, tag or score, which do that."
        )


def check_size(config: ModelConfig, batch: int, length: int, targets: int, memory: int) -> None:
    if length > (config.max_positions or length):
        raise XLNetError(
            f"{length:,} tokens are more than this model's {config.max_positions:,} "
            "positions. Cut the text, or use classify, embed or tag, which read it in windows."
        )
    check_window(length)
    per_row = max(config.n_head * (memory + 2 * length), config.d_inner)
    elements = batch * (length + targets) * per_row
    if config.head == "language":
        elements = max(elements, batch * (targets or length) * config.vocab_size)
    if elements > MAX_ELEMENTS:
        raise XLNetError(
            f"A batch of {batch:,} x {length:,} tokens with {memory:,} in memory needs a tensor of "
            f"{elements:,} numbers; the limit is {MAX_ELEMENTS:,}. "
            "Use a smaller batch, a shorter window or a smaller mem_len."
        )
