from tests.devices import ON_GPU
from tests.local_ray import on_ray  # noqa: F401
from tests.onnx.serving.conftest import only_loopback, serve  # noqa: F401

collect_ignore_glob = [] if ON_GPU else ["test_*.py"]  # `make test-gpu` runs these
