"""int8 on a deep model with really trained weights, and so with real outlier channels.

    python benchmarks/trained_int8.py sst2/dev.tsv sst2/test.tsv

DistilBERT fine-tuned on SST-2 is rewritten as an XLNet that gives the same logits on these files.
It needs the [peers] extra, and downloads 270 MB.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

import xlnet_onnx
from xlnet_ref import Model
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.checkpoint.contents import Checkpoint
from xlnet_ref.checkpoint.names import shapes
from xlnet_ref.text.readers import read_labelled

SOURCE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def as_xlnet(peer: transformers.PreTrainedModel, placed: list[tuple[int, int]]) -> Model:
    """XLNet has no absolute positions, so each (position, token) in `placed` becomes a token.

    The relative terms are zero. The model reads its summary from the first token, as BERT does.
    """
    weights = {name: t.double().numpy() for name, t in peer.state_dict().items()}
    heads, width = peer.config.n_heads, peer.config.dim
    config = ModelConfig(
        vocab_size=len(placed),
        d_model=width,
        n_layer=peer.config.n_layers,
        n_head=heads,
        d_head=width // heads,
        d_inner=peer.config.hidden_dim,
        head="sequence",
        summary_type="first",
        summary_activation="relu",
    )
    position_V, token_V = torch.tensor(placed).T
    embeddings = peer.distilbert.embeddings
    summed_VD = embeddings.word_embeddings(token_V) + embeddings.position_embeddings(position_V)
    feeds_layer = "transformer.word_embedding.weight"
    tensors = {name: np.zeros(shape) for name, shape in shapes(config).items()}
    tensors[feeds_layer][:] = embeddings.LayerNorm(summed_VD).numpy()

    def copy(ours: str, theirs: str) -> None:
        for part in ("weight", "bias"):
            tensors[f"{ours}.{part}"][:] = weights[f"{theirs}.{part}"]

    copy("sequence_summary.summary", "pre_classifier")
    copy("logits_proj", "classifier")
    for depth in range(config.n_layer):
        ours, theirs = f"transformer.layer.{depth}", f"distilbert.transformer.layer.{depth}"
        copy(f"{ours}.rel_attn.layer_norm", f"{theirs}.sa_layer_norm")
        copy(f"{ours}.ff.layer_1", f"{theirs}.ffn.lin1")
        copy(f"{ours}.ff.layer_2", f"{theirs}.ffn.lin2")
        copy(f"{ours}.ff.layer_norm", f"{theirs}.output_layer_norm")
        names = [f"{theirs}.attention.{name}_lin" for name in ("q", "k", "v", "out")]
        q, k, v, o = (weights[f"{name}.weight"].T for name in names)
        q_bias, _, v_bias, o_bias = (weights[f"{name}.bias"] for name in names)
        # XLNet's projections have no biases. Those of v and o become a shift of the layer's
        # input, that of q becomes the content bias, and softmax ignores that of k.
        shift_D = np.linalg.solve((np.eye(width) + v @ o).T, v_bias @ o + o_bias)
        tensors[feeds_layer] += shift_D
        feeds_layer = f"{ours}.ff.layer_norm.bias"
        attention = {"q": q, "k": k, "v": v, "o": o.T, "r_w_bias": q_bias - shift_D @ q}
        for name, value in attention.items():
            tensors[f"{ours}.rel_attn.{name}"].flat = value.ravel()
    return Model(Checkpoint(config, {n: t.astype(np.float32) for n, t in tensors.items()}, None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", help="SST-2 sentences, labelled 0 or 1")
    examples = [example for path in parser.parse_args().files for example in read_labelled(path)]
    label_N = np.array([int(example.labels[0]) for example in examples])

    torch.set_grad_enabled(False)
    peer = transformers.AutoModelForSequenceClassification.from_pretrained(SOURCE).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(SOURCE)
    rows = tokenizer([example.text for example in examples])["input_ids"]
    expected_NC = np.concatenate([peer(torch.tensor([row])).logits.numpy() for row in rows])
    placed = list(dict.fromkeys(pair for row in rows for pair in enumerate(row)))
    new_id = {pair: number for number, pair in enumerate(placed)}

    print(f"{len(rows):,} sentences\n")
    print("| Model | Accuracy | Same label | Logit error, mean | Largest |\n|---|--:|--:|--:|--:|")

    def report(name: str, logits_NC: np.ndarray) -> None:
        chosen_N, error_NC = logits_NC.argmax(axis=1), np.abs(logits_NC - expected_NC)
        same = np.mean(chosen_N == expected_NC.argmax(axis=1))
        print(
            f"| {name} | {np.mean(chosen_N == label_N):.4f} | {same:.2%} "
            f"| {error_NC.mean():.1e} | {error_NC.max():.1e} |"
        )

    report("DistilBERT in transformers", expected_NC)
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(scratch, "checkpoint")
        as_xlnet(peer, placed).save(checkpoint)
        for precision in ("fp32", "int8"):
            xlnet_onnx.export(checkpoint, Path(scratch, precision), precision)
            engine = xlnet_onnx.load(Path(scratch, precision))
            logits = [engine([[new_id[pair] for pair in enumerate(row)]]).logits for row in rows]
            report(f"{precision} bundle", np.concatenate(logits))


if __name__ == "__main__":
    main()
