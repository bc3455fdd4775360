"""Run `xlnet_ref.check_port` on transformers' XLNet. Needs torch and transformers.

It fails, in just the places that docs/spec.md lists. `Port` also shows how to wrap a model.
"""

from types import SimpleNamespace

import numpy as np
import torch
import transformers

import xlnet_ref


class Port:
    """transformers' model, with NumPy arrays in and out."""

    supports_dropout = True

    def __init__(self, folder):
        config = transformers.XLNetConfig.from_pretrained(folder)
        architecture = getattr(transformers, config.architectures[0])
        self.model = architecture.from_pretrained(folder, dtype=torch.float32).eval()

    @torch.no_grad()
    def __call__(self, **keywords):
        inputs = as_tensors(keywords)
        if isinstance(self.model, transformers.XLNetForQuestionAnswering):
            return self.beam_logits(**inputs)
        return self.model(**inputs)

    def beam_logits(self, p_mask, cls_index, start_positions=None, **text):
        """This head returns only its best few answers, so ask its parts for all the logits."""
        states = self.model.transformer(**text).last_hidden_state
        start_logits = self.model.start_logits(states, p_mask=p_mask)
        start = start_logits.argmax(-1) if start_positions is None else start_positions
        return SimpleNamespace(
            start_logits=start_logits,
            end_logits=self.model.end_logits(states, start_positions=start, p_mask=p_mask),
            cls_logits=self.model(**text, p_mask=p_mask, cls_index=cls_index).cls_logits,
        )

    def loss_and_gradients(self, dropout_rng=None, **keywords):
        if dropout_rng:
            torch.manual_seed(dropout_rng.integers(2**32))
        output = self.model.train(bool(dropout_rng))(**as_tensors(keywords))
        weights = dict(self.model.eval().named_parameters())
        gradients = torch.autograd.grad(output.loss, list(weights.values()), materialize_grads=True)
        return SimpleNamespace(
            loss=output.loss.item(),
            gradients=dict(zip(weights, gradients, strict=True)),
            logits=output.logits.detach() if "logits" in output else None,
        )


def as_tensors(keywords):
    def tensor(array):
        return torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else torch.long)

    return {k: tensor(v) if isinstance(v, np.ndarray) else v for k, v in keywords.items()}


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    print(xlnet_ref.check_port(Port))
