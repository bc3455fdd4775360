"""Choosing a device, with the drivers' answers made up."""

import os
import subprocess
import sys
from types import SimpleNamespace

import onnxruntime
import pytest

import xlnet_onnx
from tests.training.runs import write_reviews
from xlnet_onnx.cli import main
from xlnet_onnx.ray_data import pool
from xlnet_onnx.running import devices
from xlnet_onnx.running.devices import ALLOW_SOFTWARE, Cuda, WebGpu, find_device
from xlnet_onnx.running.drivers import DISCRETE, INTEGRATED, SOFTWARE, CudaGpu, VulkanAdapter
from xlnet_ref import XLNetError

LEFT, RIGHT = VulkanAdapter("left", DISCRETE), VulkanAdapter("right", DISCRETE)
SMALL, LAVAPIPE = VulkanAdapter("small", INTEGRATED), VulkanAdapter("pipe", SOFTWARE)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="adapters are chosen through Vulkan")


@pytest.fixture
def vulkan(monkeypatch):
    """`vulkan(adapters)` gives a list, to which each start adds the adapter that it asked for."""
    monkeypatch.delenv(ALLOW_SOFTWARE, raising=False)
    monkeypatch.setattr(WebGpu, "_started", {})
    monkeypatch.setattr(WebGpu, "_adapter_index", 0)
    monkeypatch.setattr(WebGpu, "_register", lambda *_: None)

    def offer(adapters):
        def note(_, settings):
            started.append(adapters[int(settings["adapterIndex"])])

        started, options = [], SimpleNamespace(add_provider_for_devices=note)
        monkeypatch.setattr(devices, "vulkan_adapters", lambda: adapters)
        monkeypatch.setattr(WebGpu, "_tried", lambda self: self._providers(b"", options))
        return started

    return offer


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CUDA", "webgpu:one", "", None])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(XLNetError, match="one of cpu, webgpu, cuda"):
        find_device(name)


@on_linux
def test_a_number_chooses_the_adapter_and_a_process_keeps_it(vulkan):
    started = vulkan([LEFT, RIGHT, SMALL, LAVAPIPE])
    assert WebGpu.installed() == ["left", "right", "small"]
    with pytest.raises(XLNetError, match="no webgpu:3: this machine has 3"):
        find_device("webgpu:3")
    assert find_device("webgpu:1") == find_device("webgpu:1")
    assert started == [RIGHT]
    with pytest.raises(XLNetError, match="already uses webgpu:1"):
        find_device("webgpu:0")


@on_linux
def test_a_software_adapter_that_is_passed_over_keeps_its_number(vulkan):
    virtual = VulkanAdapter("virtual", 3)
    started = vulkan([LAVAPIPE, virtual])
    find_device("webgpu:0")
    assert started == [virtual]


def test_other_systems_number_the_gpus_that_the_plug_in_offers(vulkan, monkeypatch):
    started = vulkan([LEFT, RIGHT])
    monkeypatch.setattr(WebGpu, "_offered", lambda *_: [object(), object()])
    monkeypatch.setattr(devices, "sys", SimpleNamespace(platform="darwin"))
    find_device("webgpu:1")
    assert started == [RIGHT]


@pytest.mark.parametrize(("capability", "advice"), [((7, 0), "webgpu"), ((7, 5), "pip install")])
def test_an_old_card_is_not_told_to_install_again(monkeypatch, capability, advice):
    def failing(*_):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(devices, "cuda_gpus", lambda: [CudaGpu("card", capability)])
    monkeypatch.setattr(Cuda, "session", failing)
    with pytest.raises(XLNetError, match=advice) as raised:
        Cuda()._tried()
    assert ("pip install" in str(raised.value)) == (advice == "pip install")


@on_linux
@pytest.mark.parametrize("variable", devices.LOCAL_RANK)
def test_each_rank_takes_its_own_gpu(vulkan, monkeypatch, variable):
    started = vulkan([LEFT, RIGHT])
    monkeypatch.setenv(variable, "3")
    assert str(find_device("webgpu")) == "webgpu:1"
    assert started == [RIGHT]
    assert str(find_device("cpu")) == "cpu"


@on_linux
def test_a_software_adapter_is_taken_only_when_it_is_allowed(vulkan, monkeypatch):
    started = vulkan([LAVAPIPE])
    with pytest.raises(XLNetError, match=rf"only pipe, which {ALLOW_SOFTWARE}=1.*libvulkan1"):
        find_device("webgpu")
    monkeypatch.setenv(ALLOW_SOFTWARE, "1")
    find_device("webgpu")
    assert started == [LAVAPIPE]


def test_without_the_extra_webgpu_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_ep_webgpu", None)
    with pytest.raises(XLNetError, match=r"pip install onnxruntime.ep.webgpu.*\[webgpu\]"):
        find_device("webgpu")


@pytest.fixture
def no_cuda(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])


def test_a_missing_gpu_is_told_before_anything_is_written(no_cuda, exported, tmp_path, capsys):
    reviews, out = str(write_reviews(tmp_path)), tmp_path / "out"
    assert main(["finetune", "classify", reviews, "--out", str(out), "--device", "cuda"]) == 2
    assert "onnxruntime-gpu" in capsys.readouterr().err
    with pytest.raises(XLNetError, match="threads is 0"):
        xlnet_onnx.finetune("classify", reviews, out=out, threads=0)
    assert not out.exists()
    with pytest.raises(XLNetError, match="onnxruntime-gpu"):
        xlnet_onnx.load(exported().bundle, device="cuda")


@on_linux
def test_the_list_says_what_each_device_needs():
    hidden = {"VK_DRIVER_FILES": os.devnull, "VK_ICD_FILENAMES": os.devnull}
    environment = os.environ | hidden | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "xlnet_onnx", "devices"]
    cpu, webgpu, cuda = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert cpu.split() == ["cpu", str(devices.share_of_cores()), "cores"]
    assert webgpu.startswith("webgpu    cannot be used. Vulkan offers no GPU.")
    assert "onnxruntime-gpu" in cuda


def test_cuda_gets_its_settings_runs_at_once_and_prints_nothing(monkeypatch, capsys):
    """The CUDA path up to onnxruntime's door. Behind it, the CPU does the work."""
    asked = []

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers, **keywords):
            asked.extend(providers)
            super().__init__(model, options, ["CPUExecutionProvider"], **keywords)

        def get_providers(self):
            return [Cuda.provider]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [Cuda.provider])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Skip loading CUDA"))
    monkeypatch.setattr(devices, "cuda_gpus", lambda: [CudaGpu("card", (9, 0))] * 2)
    assert find_device("cuda:1").place == ("cuda", 1)
    assert asked == [(Cuda.provider, {"use_tf32": "0", "sdpa_kernel": "18", "device_id": "1"})]
    assert not capsys.readouterr().out

    def fail(*_):
        raise RuntimeError("libcudnn.so.9: cannot open shared object file")

    monkeypatch.setattr(Session, "run", fail)
    with pytest.raises(XLNetError, match=r"libcudnn.*CUDA 13"):
        find_device("cuda")


def test_ray_starts_a_worker_for_each_gpu():
    nodes = [{"CPU": 8, "GPU": 2}, {"CPU": 8, "GPU": 1}]
    assert pool(nodes, "webgpu", 1, None) == (3, {"num_gpus": 1, "num_cpus": 0})
    with pytest.raises(XLNetError, match="with no number"):
        pool(nodes, "cuda:1", 1, None)
    with pytest.raises(XLNetError, match="has no GPU"):
        pool([{"CPU": 8}], "cuda", 1, None)


@pytest.mark.parametrize(
    ("group", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, [3]),
        (
            "3:cpu,cpuacct:/docker/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [1],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_threads_follow_a_containers_quota(tmp_path, monkeypatch, group, files, expected):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (named | {"proc/self/cgroup": f"4:memory:/\n{group}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert [*devices.cpu_quotas(tmp_path)] == expected
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(devices, "cpu_quotas", lambda: expected)
    assert devices.share_of_cores() == min([64, *expected])
