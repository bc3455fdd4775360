"""Run a standalone folder's examples on "onnxruntime" or "tract". It needs no xlnet_ref."""

import json
import sys
from pathlib import Path

import numpy as np

runtime, folder, tolerance = sys.argv[1], Path(sys.argv[2]), float(sys.argv[3])
examples = [json.loads(line) for line in (folder / "examples.jsonl").read_text().splitlines()]
inputs = [x for x in ("input_ids", "attention_mask", "token_type_ids") if x in examples[0]]
outputs = [name for name in examples[0] if name not in (*inputs, "text", "text_pair")]
assert len(examples) > 5 and outputs

if runtime == "tract":
    import tract

    model = tract.onnx().load(folder / "model.onnx").into_model().into_runnable()

    def run(arrays):
        return [value.to_numpy() for value in model.run(arrays)]
else:
    import onnxruntime

    model = onnxruntime.InferenceSession((folder / "model.onnx").read_bytes())

    def run(arrays):
        return model.run(None, dict(zip(inputs, arrays, strict=True)))

    if (folder / "tokenizer.onnx").exists():
        tokenizer = onnxruntime.InferenceSession((folder / "tokenizer.onnx").read_bytes())
        for example in examples:
            texts = {x: np.frombuffer(example[x].encode(), np.uint8) for x in ("text", "text_pair")}
            assert [x[0].tolist() for x in tokenizer.run(None, texts)] == [
                example[x] for x in inputs
            ]

for example in examples:
    found = run([np.array([example[name]] * 2, np.int64) for name in inputs])
    for name, value in zip(outputs, found, strict=True):
        np.testing.assert_allclose(value, [example[name]] * 2, rtol=0, atol=tolerance, err_msg=name)
