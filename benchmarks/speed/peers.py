"""The other ways to run XLNet. Each is a function from named arrays to logits."""

import contextlib
import logging
import sys
from collections.abc import Callable
from pathlib import Path

import nncf
import numpy as np
import onnxruntime
import openvino
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic

from .models import THREADS, Workspace, random_text

Peer = Callable[[dict[str, np.ndarray]], np.ndarray]

torch.set_num_threads(THREADS)
logging.disable(logging.WARNING)  # the quantizers report on every tensor
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def tensors(arrays: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


class Logits(torch.nn.Module):
    """transformers' classifier without its memory outputs, which would only slow it."""

    def __init__(self, checkpoint: Path) -> None:
        super().__init__()
        self.model = transformers.XLNetForSequenceClassification.from_pretrained(checkpoint)
        self.eval()

    def forward(self, input_ids, attention_mask, token_type_ids):
        masks = {"attention_mask": attention_mask, "token_type_ids": token_type_ids}
        return self.model(input_ids, **masks, use_mems=False).logits


def on_torch(checkpoint: Path, *, compiled: bool = False) -> Peer:
    model = Logits(checkpoint)
    if compiled:  # for any length, as texts have. Frozen weights can be packed.
        model = torch.compile(model, dynamic=True, options={"freezing": True})
    return torch.inference_mode()(lambda arrays: model(**tensors(arrays)).numpy())


def torch_export(workspace: Workspace, *, quantized: bool = False) -> Path:
    plain, int8 = workspace.folder / "torch.onnx", workspace.folder / "torch-int8.onnx"
    if not plain.exists():
        example = tensors(random_text(2, 16))
        torch.onnx.export(
            Logits(workspace.checkpoint("base")),
            tuple(example.values()),
            plain,
            input_names=list(example),
            output_names=["logits"],
            dynamic_axes={name: {0: "batch", 1: "length"} for name in example},
            opset_version=20,
            dynamo=False,
        )
    if quantized and not int8.exists():
        quantize_dynamic(plain, int8, weight_type=QuantType.QInt8)
    return int8 if quantized else plain


def on_onnxruntime(path: Path) -> Peer:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda arrays: session.run(None, arrays)[0]


def quantized_by_nncf(workspace: Workspace, *, weights_only: bool) -> Path:
    path = workspace.folder / f"nncf-{'weights' if weights_only else 'full'}.xml"
    if not path.exists():
        graph = openvino.Core().read_model(torch_export(workspace))
        texts = nncf.Dataset([random_text(1, length) for length in range(32, 160, 8)])
        with contextlib.redirect_stdout(sys.stderr):
            if weights_only:
                graph = nncf.compress_weights(graph)
            else:
                graph = nncf.quantize(graph, texts, model_type=nncf.ModelType.TRANSFORMER)
        openvino.save_model(graph, path, compress_to_fp16=False)
    return path


def on_openvino(path: Path, *, float32: bool = False) -> Peer:
    """Left to itself, it computes in bfloat16 where the CPU can."""
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": THREADS}
    settings |= {"INFERENCE_PRECISION_HINT": "f32"} if float32 else {}
    model = openvino.Core().compile_model(path, "CPU", settings)
    return lambda arrays: model(arrays)[0]
