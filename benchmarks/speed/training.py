"""One training step in NumPy and in torch: forward with dropout, backward, clipping and AdamW."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import transformers

import xlnet_ref
from xlnet_ref.training.optimizer import AdamW

from .models import Workspace, random_text
from .peers import tensors
from .timing import Row, Timing, agree, interleave

RATE = 1e-5


def training_steps(workspace: Workspace, rounds: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    arrays = random_text(8, 64) | {"labels": rng.integers(0, 2, 8)}
    peer = transformers.XLNetForSequenceClassification
    yield _step("NumPy fine-tuning step 8x64", workspace.checkpoint("base"), peer, arrays, rounds)

    arrays = random_text(16, 128)
    order = rng.permuted(np.tile(np.arange(128), (16, 1)), axis=1)
    targets = np.sort(order[:, -21:])
    masks = xlnet_ref.permutation_masks(order, targets)
    arrays |= {"perm_mask": masks.perm_mask, "target_mapping": masks.target_mapping}
    arrays["labels"] = np.take_along_axis(arrays["input_ids"], targets, axis=1)
    checkpoint, peer = workspace.checkpoint("small-lm"), transformers.XLNetLMHeadModel
    yield _step("NumPy plm step 16x128, small", checkpoint, peer, arrays, rounds)


def _step(
    work: str, checkpoint: Path, peer_class: type, arrays: dict[str, np.ndarray], rounds: int
) -> Row:
    model, peer = xlnet_ref.load(checkpoint), peer_class.from_pretrained(checkpoint)
    with torch.no_grad():
        peer_loss = peer.eval()(**tensors(arrays), use_mems=False).loss.item()
    difference = agree(work, model(**arrays).loss, peer_loss, 1e-4)
    optimizer, rng = AdamW(model.tensors), np.random.default_rng(1)
    peer_optimizer = torch.optim.AdamW(peer.train().parameters(), RATE, fused=True)

    def ours() -> None:
        optimizer.step(model.loss_and_gradients(**arrays, dropout_rng=rng).gradients, RATE)

    def theirs() -> None:
        peer_optimizer.zero_grad()
        peer(**tensors(arrays), use_mems=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        peer_optimizer.step()

    ours(), theirs()
    times = interleave({"ours": ours, "theirs": theirs}, rounds)
    return Row(work, "transformers", *map(Timing.of, times.values()), difference)
