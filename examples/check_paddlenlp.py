"""Run `xlnet_ref.check_port` on PaddleNLP's XLNet. `make test-ports` sets up what it needs.

With --fixed, three faults of its own are fixed first. Those that transformers has too remain.
"""

import inspect
import json
import sys
from types import SimpleNamespace

import numpy as np
import paddle
from paddlenlp.transformers.xlnet import configuration, modeling
from safetensors.numpy import load_file

import xlnet_ref

RENAMED = {
    "lm_loss.bias": "decoder_bias",
    "sequence_summary.summary": "classifier.dense",
    "logits_proj": "classifier.out_proj",
}
SUMMARY = {"summary_type": "last", "summary_use_proj": True, "summary_activation": "tanh"}


class Port:
    """PaddleNLP's model, with NumPy arrays in and out."""

    supports_dropout = True

    def __init__(self, folder):
        settings = json.loads((folder / "config.json").read_text())
        architecture = settings.pop("architectures")[0]
        if architecture == "XLNetForQuestionAnswering":
            raise NotImplementedError("PaddleNLP has no beam head")
        if any(settings[key] != value for key, value in SUMMARY.items()):
            raise NotImplementedError("PaddleNLP has only one kind of summary")
        if settings["layer_norm_eps"] > 1e-3:
            raise NotImplementedError("Paddle allows no layer_norm_eps above 0.001")
        classes = len(settings.pop("id2label", ())) or 1
        config = configuration.XLNetConfig(**settings, num_labels=classes, classfier_dropout=0)
        self.model = getattr(modeling, architecture.removesuffix("Simple"))(config)
        self.model.eval()
        self.tensors, self.weights = load_file(folder / "model.safetensors"), {}
        parameters = self.model.state_dict()
        for name, value in self.tensors.items():
            theirs = name
            for old, new in RENAMED.items():
                theirs = theirs.replace(old, new)
            weight = self.weights[name] = parameters[theirs]
            weight.set_value(turned(name, value).reshape(weight.shape).astype(np.float32))

    def run(self, use_mems=False, **keywords):
        inputs = {name: as_tensor(name, value) for name, value in keywords.items()}
        return self.model(**inputs, use_mems_eval=use_mems, return_dict=True)

    @paddle.no_grad()
    def __call__(self, **keywords):
        if "end_positions" not in keywords:
            keywords.pop("start_positions", None)
        output = self.run(**keywords).items()
        return SimpleNamespace(**{k: v if k == "mems" else v.numpy() for k, v in output})

    def loss_and_gradients(self, dropout_rng=None, **keywords):
        if dropout_rng:
            paddle.seed(int(dropout_rng.integers(2**31)))
            self.model.train()
        output = self.run(**keywords)
        self.model.eval()
        found = paddle.grad(output.loss, list(self.weights.values()), allow_unused=True)
        gradients = {
            name: 0 * value if d is None else turned(name, d.numpy()).reshape(value.shape)
            for (name, value), d in zip(self.tensors.items(), found, strict=True)
        }
        logits = output.logits.numpy() if "logits" in output else None
        return SimpleNamespace(loss=float(output.loss), gradients=gradients, logits=logits)


def turned(name, value):
    """Paddle's dense layers are [in, out]."""
    return value.T if name.endswith("weight") and "embedding" not in name else value


def as_tensor(name, value):
    if not isinstance(value, np.ndarray):
        return value
    is_float = value.dtype.kind == "f" or name == "attention_mask"
    return paddle.to_tensor(value.astype(np.float32 if is_float else np.int64))


def fix():
    """Change the module in memory."""
    source = inspect.getsource(modeling)
    for head in ("k_head_h", "v_head_h"):  # keys and values include the memory
        source = source.replace(f"{head}, shape=[paddle.shape(h)[0]", f"{head}, shape=[-1")
    exec(source.replace("bsz // 2", "int(bsz) // 2"), vars(modeling))

    def mean_over_labels(logits, label):
        total = paddle.nn.functional.cross_entropy(logits, label, reduction="sum")
        return total / float((label >= 0).sum())

    modeling.CrossEntropyLoss = lambda: mean_over_labels


if __name__ == "__main__":
    if "--fixed" in sys.argv:
        fix()
    print(xlnet_ref.check_port(Port))
