"""The first target of an order must not depend on its own token. In transformers it does.

Every token is a target here, from left to right, so the first may see nothing. We change that
token and watch its own prediction. Needs torch and transformers.
"""

import tempfile

import numpy as np
import torch
import transformers

import xlnet_ref

TEXTS = np.array([[11, 12, 13, 14], [29, 12, 13, 14]])  # they differ only in the first token


def first_target_moves():
    """How far the first target's logits move, in transformers and in xlnet-ref."""
    torch.manual_seed(0)
    config = transformers.XLNetConfig(
        vocab_size=50, d_model=32, n_layer=2, n_head=4, d_inner=64, initializer_range=0.2
    )
    theirs = transformers.XLNetLMHeadModel(config).eval()
    with tempfile.TemporaryDirectory() as folder:
        theirs.save_pretrained(folder)
        ours = xlnet_ref.load(folder)

    masks = xlnet_ref.permutation_masks(order=[0, 1, 2, 3])
    their_logits, our_logits = [], []
    for text in TEXTS:
        inputs = {
            "input_ids": text[None],
            "perm_mask": masks.perm_mask,
            "target_mapping": masks.target_mapping,
        }
        tensors = {name: torch.tensor(array) for name, array in inputs.items()}
        their_logits.append(theirs(**tensors).logits[0, 0].detach().numpy())
        our_logits.append(ours(**inputs).logits[0, 0])
    return np.ptp(their_logits, axis=0).max(), np.ptp(our_logits, axis=0).max()


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    in_transformers, here = first_target_moves()
    print("Changing the first target's token moves its own logits by")
    print(f"  {in_transformers:.3g} in transformers")
    print(f"  {here:.3g} in xlnet-ref")
