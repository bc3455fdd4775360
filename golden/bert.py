"""Golden cases from transformers' BERT and its relatives, run in float64: `make golden-bert`.

It needs transformers 4, the last with `head_mask`. The format is that of the XLNet cases.
"""

import json
import shutil
import zlib
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.numpy import save_file

FOLDER = Path(__file__).with_name("bert_cases")
VOCABULARY, WIDTH, POSITIONS, BATCH, LENGTH = 17, 12, 9, 4, 7
COMMON = {"vocab_size": VOCABULARY, "max_position_embeddings": POSITIONS}
BERT = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 3}
BERT |= {"intermediate_size": 10, "type_vocab_size": 3}
SIZES: dict[str, dict[str, Any]] = {
    "Bert": BERT,
    "DistilBert": {"dim": WIDTH, "n_layers": 2, "n_heads": 3, "hidden_dim": 10},
    "Roberta": BERT | {"pad_token_id": 1},
    "Albert": BERT | {"embedding_size": 6, "num_hidden_layers": 3},
}
OUTPUTS = ("last_hidden_state", "pooler_output", "logits", "start_logits", "end_logits")

Arrays = dict[str, np.ndarray]


def cases(family: str) -> Iterator[tuple[str, str, dict[str, Any], Arrays]]:
    """Each case's name, its class, its settings and its inputs. Padding has id 0, on the right.

    RoBERTa pads with id 1, so there its positions skip some tokens that are real.
    """
    rng = np.random.default_rng(zlib.crc32(family.encode()))
    real = np.arange(LENGTH) < np.array([[7], [4], [6], [3]])
    text = {
        "input_ids": rng.integers(1, VOCABULARY, real.shape) * real,
        "attention_mask": real.astype(np.int64),
    }
    moved = {"head_mask": np.array([[1, 0, 0.5], [0, 1, 1]])}
    if family == "Albert":  # transformers would mask every layer by the first row
        moved["head_mask"] = moved["head_mask"][0]
    if family != "DistilBert":
        text["token_type_ids"] = rng.integers(0, 3, real.shape)
        moved["position_ids"] = rng.integers(0, POSITIONS, real.shape)
    embedded = {name: value for name, value in text.items() if name != "input_ids"}
    width = SIZES[family].get("embedding_size", WIDTH)
    embedded["inputs_embeds"] = rng.normal(size=(BATCH, LENGTH, width))
    activation = {"activation" if family == "DistilBert" else "hidden_act": "relu"}

    def some(classes: int) -> Arrays:
        counted = real & (rng.random(real.shape) < 0.6)
        return {"labels": np.where(counted, rng.integers(0, classes, real.shape), -100)}

    three, sequence = {"num_labels": 3}, "ForSequenceClassification"
    flags = {"labels": rng.integers(0, 2, (BATCH, 3)).astype(float)}
    options = {name: value.reshape(2, 2, LENGTH) for name, value in text.items()}
    answers = {"start_positions": np.array([1, 0, 5, 2]), "end_positions": np.array([3, 0, 5, 2])}
    yield "bare", "Model", {}, text | moved
    yield "masked", "ForMaskedLM", {}, text | some(VOCABULARY)
    yield "classes", sequence, three, text | moved | {"labels": np.array([2, 0, 1, 2])}
    yield "number", sequence, {"num_labels": 1}, embedded | {"labels": rng.normal(size=BATCH)}
    yield "flags", sequence, three | activation, text | flags
    yield "tags", "ForTokenClassification", three, text | some(3)
    yield "choices", "ForMultipleChoice", {}, options | {"labels": np.array([1, 0])}
    yield "answers", "ForQuestionAnswering", {}, text | answers


def write_case(folder: Path, architecture: str, config: Any, arrays: Arrays) -> None:
    model = getattr(transformers, architecture)(config).eval()
    wanted = dict(model.named_parameters())
    for name, parameter in wanted.items():
        rng = np.random.default_rng(zlib.crc32(f"{folder.name}/{name}".encode()))
        is_gain = name.lower().endswith("norm.weight")
        parameter.data.copy_(torch.from_numpy(rng.normal(is_gain, 0.35, parameter.shape)))
    weights = {name: parameter.detach().numpy() for name, parameter in wanted.items()}
    inputs = {name: torch.tensor(value) for name, value in arrays.items()}
    if "inputs_embeds" in inputs:
        wanted["inputs_embeds"] = inputs["inputs_embeds"].requires_grad_()
    out = model(**inputs, output_attentions=True, output_hidden_states=True)
    found = {f"out/s0/{name}": out[name] for name in OUTPUTS if name in out}
    found["out/s0/attentions"] = torch.stack(out.attentions)
    found["out/s0/hidden_states"] = torch.cat(out.hidden_states, dim=1)
    if "loss" in out:
        gradients = torch.autograd.grad(out.loss, list(wanted.values()), materialize_grads=True)
        found["loss"] = out.loss
        found |= {f"grad/{name}": value for name, value in zip(wanted, gradients, strict=True)}
    stored = {name: value.detach().numpy() for name, value in found.items()}
    stored |= {f"in/s0/{name}": value for name, value in arrays.items()}
    folder.mkdir(parents=True)
    config.architectures = [architecture]
    config.to_json_file(folder / "config.json")
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    np.savez_compressed(folder / "case.npz", allow_pickle=False, **stored)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    shutil.rmtree(FOLDER, ignore_errors=True)
    for family, sizes in SIZES.items():
        for name, head, settings, arrays in cases(family):
            make_config = getattr(transformers, f"{family}Config")
            config = make_config(**COMMON, **sizes, **settings, attn_implementation="eager")
            write_case(FOLDER / f"{family.lower()}_{name}", family + head, config, arrays)
    versions = {package: version(package) for package in ("transformers", "torch", "numpy")}
    (FOLDER / "origin.json").write_text(json.dumps(versions, indent=2) + "\n")
