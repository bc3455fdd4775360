"""Treat transformers' XLNet as a port, plant a fault in it, and let `xlnet-ref compare` find it.

Needs torch and transformers. `dump` also shows how a port writes its tensors.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

BLOCKS = {"rel_attn": "attention", "ff": "feed_forward"}


def dump(model, inputs, path):
    """Save a few of the model's values and all of its gradients, under the trace's names."""
    tensors, hooks = {}, []

    def keep(name):
        def hook(module, arguments, output):
            # Each layer calls its attention's norm for the content stream first, and its
            # feed-forward block's norm for the query stream first.
            streams = "hg" if "attention" in name else "gh"
            stream = streams[f"{name}.{streams[0]}" in tensors]
            tensors[f"{name}.{stream}"] = output.transpose(0, 1)  # transformers is length-first

        return hook

    for depth, layer in enumerate(model.transformer.layer):
        for theirs, ours in BLOCKS.items():
            norm = getattr(layer, theirs).layer_norm
            hooks.append(norm.register_forward_hook(keep(f"layer{depth}/{ours}/output")))
    model.zero_grad()
    out = model(**{name: torch.tensor(array) for name, array in inputs.items()})
    out.loss.backward()
    for hook in hooks:
        hook.remove()
    tensors |= {"logits": out.logits, "loss": out.loss}
    tensors |= {f"gradient/{name}": weight.grad for name, weight in model.named_parameters()}
    np.savez(path, **{name: tensor.detach().numpy() for name, tensor in tensors.items()})


def shift_offsets_by_one(attention):
    """A classic slip in the relative shift: each key gets its neighbour's offset."""
    shift = attention.rel_shift_bnij
    attention.rel_shift_bnij = lambda x, klen: shift(x.roll(1, dims=-1), klen=klen)


def random_model():
    torch.manual_seed(0)
    config = transformers.XLNetConfig(
        vocab_size=50, d_model=32, n_layer=4, n_head=4, d_inner=64, initializer_range=0.2
    )
    return transformers.XLNetLMHeadModel(config).eval()


def two_targets():
    """Predict position 1, then position 0, from the other four tokens."""
    input_ids = np.array([[11, 12, 13, 14, 15, 16]])
    perm_mask = np.zeros((1, 6, 6), np.float32)
    perm_mask[0, :, :2] = 1
    perm_mask[0, 0, 1] = 0
    return {
        "input_ids": input_ids,
        "token_type_ids": np.array([[0, 0, 0, 1, 1, 1]]),
        "perm_mask": perm_mask,
        "target_mapping": np.eye(2, 6, dtype=np.float32)[None],
        "labels": input_ids[:, :2],
    }


def main(folder):
    def xlnet_ref(*arguments):
        print("$ xlnet-ref", *arguments, flush=True)
        return subprocess.run(
            [sys.executable, "-m", "xlnet_ref", *arguments], cwd=folder
        ).returncode

    transformers.logging.disable_progress_bar()
    model, inputs = random_model(), two_targets()
    model.save_pretrained(folder / "model")
    np.savez(folder / "inputs.npz", **inputs)
    xlnet_ref("trace", "model", "--input", "inputs.npz", "--out", "trace.npz")

    dump(model, inputs, folder / "intact.npz")
    intact = xlnet_ref("compare", "trace.npz", "intact.npz")

    shift_offsets_by_one(model.transformer.layer[2].rel_attn)
    dump(model, inputs, folder / "faulty.npz")
    faulty = xlnet_ref("compare", "trace.npz", "faulty.npz")
    return 0 if (intact, faulty) == (0, 1) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
