"""Run `xlnet_ref.check_port` on keras-hub's XLNet. `make test-ports` sets up what it needs.

Its backbone has only the plain call and no head, so the wrapper adds the language head and declines
the rest. With --fixed, two reshapes become the transposes that they should be.
"""

import json
import os
import sys
from types import SimpleNamespace

os.environ.setdefault("KERAS_BACKEND", "numpy")

import keras
import numpy as np
from keras_hub.models import XLNetBackbone
from safetensors.numpy import load_file

import xlnet_ref

FIXED = {"attn_type": "bi", "bi_data": False, "clamp_len": -1, "layer_norm_eps": 1e-12}
ACTIVATIONS = {"gelu_new": lambda x: keras.activations.gelu(x, approximate=True)}
PROJECTIONS = {"q": "query", "k": "key", "v": "value", "r": "encoding", "o": "output"}


class Port:
    def __init__(self, folder):
        config = json.loads((folder / "config.json").read_text())
        if config["architectures"][0] not in ("XLNetModel", "XLNetLMHeadModel"):
            raise NotImplementedError("keras-hub has no heads")
        for key, value in FIXED.items():
            if config[key] != value:
                raise NotImplementedError(f"keras-hub cannot set {key}")
        sizes = (config[key] for key in ("vocab_size", "n_layer", "n_head", "d_model", "d_inner"))
        activation = ACTIVATIONS.get(config["ff_activation"], config["ff_activation"])
        self.backbone = XLNetBackbone(*sizes, activation=activation)
        self.tensors = {
            name.removeprefix("transformer."): value.astype(np.float32)
            for name, value in load_file(folder / "model.safetensors").items()
        }
        self.backbone.token_embedding.embeddings.assign(self.tensors["word_embedding.weight"])
        for depth, layer in enumerate(self.backbone.transformer_layers):
            for name, variable in variables_of(layer).items():
                value = self.tensors[f"layer.{depth}.{name}"]
                variable.assign(value.T if name.endswith(("_1.weight", "_2.weight")) else value)

    def __call__(self, input_ids, attention_mask=None, token_type_ids=None, **others):
        if others:
            raise NotImplementedError("keras-hub's backbone takes no orders, targets or memory")
        inputs = {
            "token_ids": input_ids,
            "padding_mask": np.ones_like(input_ids) if attention_mask is None else attention_mask,
            "segment_ids": np.zeros_like(input_ids) if token_type_ids is None else token_type_ids,
        }
        states = np.asarray(self.backbone({k: v.astype(np.int32) for k, v in inputs.items()}))
        logits = states @ self.tensors["word_embedding.weight"].T
        return SimpleNamespace(
            last_hidden_state=states, logits=logits + self.tensors.get("lm_loss.bias", 0)
        )


def variables_of(layer):
    """Under transformers' names."""
    attention = layer.relative_attention
    found = {
        f"rel_attn.{name}": getattr(attention, f"_{theirs}_dense").kernel
        for name, theirs in PROJECTIONS.items()
    }
    found["rel_attn.r_w_bias"] = layer.content_attention_bias
    found["rel_attn.r_r_bias"] = layer.positional_attention_bias
    found["rel_attn.r_s_bias"] = layer.segment_attention_bias
    found["rel_attn.seg_embed"] = layer.segment_encoding
    for name, part in {
        "rel_attn.layer_norm": layer.layer_norm,
        "ff.layer_1": layer.feedforward_intermediate_dense,
        "ff.layer_2": layer.feedforward_output_dense,
        "ff.layer_norm": layer.layer_norm_ff,
    }.items():
        found[f"{name}.weight"], found[f"{name}.bias"] = part.weights
    return found


def with_positions_fixed(port):
    """The sinusoids are [offsets, batch, width], and are reshaped to [batch, offsets, width]."""
    layer = port.backbone.content_query_embedding
    encode = layer.relative_positional_encoding

    def transposed(*arguments, **keywords):
        encoding = encode(*arguments, **keywords)
        return encoding.swapaxes(0, 1).reshape(encoding.shape)

    layer.relative_positional_encoding = transposed
    return port


def with_padding_fixed(port):
    """The padding mask is [batch, length], and is reshaped to [length, batch]."""
    layer = port.backbone.attn_mask_layer
    call = layer.call
    layer.call = lambda inputs: call(inputs.T.reshape(inputs.shape))
    return port


def fixed(folder):
    return with_padding_fixed(with_positions_fixed(Port(folder)))


if __name__ == "__main__":
    print(xlnet_ref.check_port(fixed if "--fixed" in sys.argv else Port))
