"""Train mini and torch's nn.Transformer side by side, a core each, and compare them.

    python -m benchmarks.translation DATA

DATA holds {train,val,test}.{en,de}. The peer's schedule follows our progress, so both train for
the same time on the same machine. The models stay in --out, and a second run only measures them.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import time
from functools import partial
from pathlib import Path

import torch

import xlnet_onnx
import xlnet_ref
from xlnet_ref.text.tokenizer.training import train_tokenizer

from . import multi30k
from .peer import Peer, train_peer

ROUNDS = 5


def train(pairs, epochs, out):
    tokenizer = train_tokenizer((text for pair in pairs for text in pair), 5000)
    context = multiprocessing.get_context("spawn")
    progress = context.Value("d", 0.0)
    peer = context.Process(target=train_peer, args=(tokenizer, pairs, progress, out), daemon=True)
    steps, began = epochs * -(-len(pairs) // multi30k.RECIPE["batch_size"]), time.monotonic()

    def report(entry):
        assert peer.is_alive(), "the peer has failed"
        progress.value = entry["step"] / steps

    # Unless glibc keeps what is freed, torch loses a tenth of its time to page faults.
    os.environ |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
    peer.start()
    run = {"tokenizer": tokenizer, "steps": steps, "threads": 1, "callback": report}
    xlnet_onnx.finetune(
        "seq2seq", pairs, out=out / "mini", overwrite=True, **run, **multi30k.RECIPE
    )
    minutes = (time.monotonic() - began) / 60
    peer.join()
    (out / "training.json").write_text(json.dumps({"minutes": minutes, "epochs": epochs}))


def compare(data, out):
    ours, run = xlnet_ref.load(out / "mini"), json.loads((out / "training.json").read_text())
    peer, saved = Peer(ours.tokenizer), torch.load(out / "peer.pt")
    peer.load_state_dict(saved["weights"])
    torch.set_num_threads(2)
    validation, test = multi30k.pairs(data, "val"), multi30k.pairs(data, "test")
    writers = {}
    for precision in "fp32", "int8":
        xlnet_onnx.export(out / "mini", out / precision, precision, overwrite=True)
        engine = xlnet_onnx.load(out / precision, threads=2)
        writers[f"XLNet mini, {precision}"] = (
            partial(multi30k.translate, engine),
            sum(tensor.size for tensor in ours.tensors.values()),
            run["epochs"],
        )
    writers["nn.Transformer"] = (
        lambda pairs, beams: peer.translate([text for text, _ in pairs], beams),
        sum(tensor.numel() for tensor in peer.parameters()),
        saved["epochs"],
    )
    written, rates = {}, {name: [] for name in writers}
    for _ in range(ROUNDS):
        for name, (write, *_) in writers.items():
            began = time.perf_counter()
            written[name] = write(test, 4)
            rates[name].append(len(test) / (time.perf_counter() - began))
    print(f"Both trained for {run['minutes']:.0f} minutes.\n")
    columns = "Validation BLEU | Test BLEU | chrF | Greedy BLEU | Sentences/s"
    print(f"| Model | Parameters | Epochs | {columns} |")
    print("|---" + "|--:" * 7 + "|")
    for name, (write, parameters, epochs) in writers.items():
        found = [
            multi30k.scores(write(validation, 4), validation)["bleu"],
            *multi30k.scores(written[name], test).values(),
            multi30k.scores(write(test, 1), test)["bleu"],
        ]
        rate = statistics.median(rates[name])
        cells = [
            name,
            f"{parameters:,}",
            f"{epochs:.0f}",
            *(f"{x:.1f}" for x in found),
            f"{rate:.0f}",
        ]
        print("|", " | ".join(cells), "|")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.translation", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path("build/translation"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    if not (args.out / "training.json").exists():
        train(multi30k.pairs(args.data, "train"), args.epochs, args.out)
    compare(args.data, args.out)


if __name__ == "__main__":
    main()
