"""Our model behind the protocol of `check-port`. Its argument is JSON of settings to spoil."""

import json
import pickle
import sys
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

import xlnet_ref


@cache
def load(folder):
    return xlnet_ref.load(folder, overrides=json.loads(sys.argv[1]))


for line in sys.stdin:
    request = json.loads(line)
    model, keywords = load(request["model"]), load_file(request["inputs"])
    keywords["use_mems"] = "memory_out" in request
    if "memory_in" in request:
        keywords["mems"] = pickle.loads(Path(request["memory_in"]).read_bytes())
    if "dropout_seed" in request:
        rng = np.random.default_rng(request["dropout_seed"])
        output = model.loss_and_gradients(**keywords, labels=keywords["input_ids"], dropout_rng=rng)
    else:
        output = (model.loss_and_gradients if "gradients" in request else model)(**keywords)
    arrays = {name: x for name, x in vars(output).items() if isinstance(x, np.ndarray | float)}
    arrays |= {f"gradient/{name}": x for name, x in getattr(output, "gradients", {}).items()}
    save_file({name: np.array(x, order="C") for name, x in arrays.items()}, request["outputs"])
    if "memory_out" in request:
        Path(request["memory_out"]).write_bytes(pickle.dumps(output.mems))
    print('{"ok": true}', flush=True)
