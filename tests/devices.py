"""The device that the graphs' tests run on. `make test-gpu` names a GPU."""

import os

from xlnet_onnx.running.devices import parse_device

DEVICE = os.environ.get("XLNET_TEST_DEVICE", "cpu")
ON_GPU = parse_device(DEVICE)[0].is_gpu
KIND = parse_device(DEVICE)[0].kind
