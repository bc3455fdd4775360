"""The devices that run our graphs. Other modules ask a device's record, never its name."""

import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    contextmanager,
    nullcontext,
    redirect_stdout,
    suppress,
)
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import onnxruntime
from onnxruntime.datasets import get_example

from xlnet_ref.call.backend import Backend
from xlnet_ref.errors import BackendError, XLNetError, import_extra
from xlnet_ref.options import Options, check_int, int_option, option

from .drivers import SOFTWARE, cuda_gpus, vulkan_adapters
from .forks import OPENING

ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
# How launchers tell a process its number on this machine, and how many are here.
LOCAL_RANK = ("LOCAL_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
LOCAL_SIZE = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
OLDEST_CUDA = 7, 5  # the compute capability from which CUDA 13 has code
MOST_THREADS = 1024
FATAL_ONLY = 4  # errors arrive as exceptions, so onnxruntime need not print them as well


@dataclass(frozen=True)
class ExportTarget:
    """What a bundle's graphs are made for."""

    for_gpu: bool  # all rows at once, and fused norms
    fused: bool = True  # whether onnxruntime's own operators may be used
    fused_attention: bool = True

    @property
    def suits_every_gpu(self) -> bool:
        return self.for_gpu and not self.fused_attention


TARGETS = {
    "cpu": ExportTarget(for_gpu=False),
    "cuda": ExportTarget(for_gpu=True),
    # The plug-in's fused attention is wrong from 32 rows on, on every adapter that we could try.
    "webgpu": ExportTarget(for_gpu=True, fused_attention=False),
    "portable": ExportTarget(for_gpu=False, fused=False, fused_attention=False),
}


@dataclass(frozen=True)
class Device:
    """The CPU, and what every device says of itself. `find_device` gives one that works."""

    index: int = 0
    threads: int | None = None

    kind: ClassVar[str] = "cpu"
    provider: ClassVar[str] = "CPUExecutionProvider"
    settings: ClassVar[dict[str, str]] = {}
    is_gpu: ClassVar[bool] = False
    install: ClassVar[str] = "Install onnxruntime again."
    batch_tokens: ClassVar[int] = Backend.batch_tokens
    batch_padding: ClassVar[int] = Backend.batch_padding
    lock: ClassVar[AbstractContextManager[Any]] = nullcontext()  # held for every call to it
    memory_factor: ClassVar[float] = 1  # what attention takes here, over what it takes on a CPU

    def __str__(self) -> str:
        return f"{self.kind}:{self.index}" if self.is_gpu else self.kind

    @property
    def advice(self) -> str:
        """For one that is there, and does not work."""
        return self.install

    @classmethod
    def installed(cls) -> list[str]:
        """A description of each one that this machine has. If it has none, an error says why."""
        return [f"{share_of_cores()} cores"]

    def start(self) -> None:
        """Make sure that it works, before anything is read or written."""

    def session(self, model: str | bytes, options: Any = None) -> Any:
        """An `InferenceSession` that never falls back to another device."""
        options = options or onnxruntime.SessionOptions()
        # 0 leaves the count to onnxruntime, which is right unless the process is confined.
        cores = share_of_cores()
        options.intra_op_num_threads = self.threads or (cores if cores != os.cpu_count() else 0)
        options.log_severity_level = FATAL_ONLY
        # Otherwise one graph's idle threads would spin while the next graph runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with self.lock, OPENING:
            providers = self._providers(model, options)
            session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
        if self.provider not in session.get_providers():
            raise XLNetError(f"onnxruntime could not start {self}. {self.advice}")
        return session

    @property
    def place(self) -> tuple[str, int]:
        """What onnxruntime calls its memory."""
        return self.kind, self.index

    def _providers(self, model: str | bytes, options: Any) -> Any:
        return [self.provider]


class Gpu(Device):
    is_gpu = True
    # A GPU needs many rows to be busy, and computes padding sooner than it starts another call.
    batch_tokens, batch_padding = 8192, 1024

    def _tried(self) -> Any:
        """A session that has run: some libraries load only then."""
        with explained(f"start {self}", self.advice), self.lock:
            session = self.session(get_example("sigmoid.onnx"))
            session.run(None, {"x": [[[0.0] * 5] * 4] * 3})
        return session


class Cuda(Gpu):
    kind, provider = "cuda", "CUDAExecutionProvider"
    settings: ClassVar = {
        "use_tf32": "0",  # TF32 would round the inputs of float32 products to 10 bits
        # Memory-efficient (2) and unfused (16) attention. cuDNN's plans anew for every shape.
        "sdpa_kernel": "18",
    }
    install = (
        "On a machine with an NVIDIA GPU, run `pip uninstall -y onnxruntime-gpu`, then "
        '`pip install "onnxruntime-gpu[cuda,cudnn]"`, and keep onnxruntime installed beneath it. '
        "Release 1.32 needs a driver for CUDA 13: see docs/gpu.md."
    )

    @classmethod
    def installed(cls) -> list[str]:
        if cls.provider not in onnxruntime.get_available_providers():
            raise XLNetError(f"This build of onnxruntime has no CUDA support. {cls.install}")
        if not (gpus := cuda_gpus()):
            raise XLNetError(f"No NVIDIA driver offers a GPU. {cls.install}")
        return [gpu.name for gpu in gpus]

    @property
    def advice(self) -> str:
        gpu = cuda_gpus()[self.index]
        if gpu.capability >= OLDEST_CUDA:
            return self.install
        return (
            f"Builds of onnxruntime-gpu for CUDA 13, such as 1.32, have no code for the {gpu.name} "
            "or any other card from before Turing. Use the device webgpu."
        )

    def start(self) -> None:
        with redirect_stdout(sys.stderr):  # it prints, and standard output is for results
            onnxruntime.preload_dlls()
        onnxruntime.set_default_logger_severity(3)  # or each ScatterND warns of what it never meets
        self._tried()

    def _providers(self, model: str | bytes, options: Any) -> Any:
        return [(self.provider, self.settings | {"device_id": str(self.index)})]


class WebGpu(Gpu):
    """onnxruntime's plug-in takes one adapter, once for the whole process."""

    kind, provider = "webgpu", "WebGpuExecutionProvider"
    settings: ClassVar = {"preferredLayout": "NCHW"}  # the other makes it rewrite our transposes
    install = (
        "WebGPU needs a GPU and its maker's driver. On Linux, install libvulkan1 and the driver's "
        "Vulkan part: mesa-vulkan-drivers for AMD and Intel, or NVIDIA's own. See docs/gpu.md."
    )
    lock = threading.RLock()  # all sessions write their commands to one queue
    memory_factor = 2.4  # measured: its buffers come in a few sizes, and are kept for the next
    _started: ClassVar[dict[int, Any]] = {}  # by index, a session that keeps the adapter open
    _adapter_index: ClassVar[int] = 0  # the plug-in's number for it

    @classmethod
    def installed(cls) -> list[str]:
        import_extra("onnxruntime_ep_webgpu", "webgpu", "The device webgpu")
        return list(cls._adapters().values())

    def start(self) -> None:
        with self.lock:
            if not self._started:
                self._register()
                type(self)._adapter_index = list(self._adapters())[self.index]
                self._started[self.index] = self._tried()
            if self.index not in self._started:
                raise XLNetError(
                    f"This process already uses webgpu:{min(self._started)}, and WebGPU allows it "
                    f"one GPU. Start another process for {self}."
                )

    @property
    def place(self) -> tuple[str, int]:
        return self.kind, 0

    def _providers(self, model: str | bytes, options: Any) -> Any:
        # The graphs of version 1 and 2 bundles keep their fused attention, but on the CPU.
        content = model if isinstance(model, bytes) else Path(model).read_bytes()
        fused = set(re.findall(rb"/layer[0-9]+/attention/MultiHeadAttention", content))
        on_cpu = {"forceCpuNodeNames": b"\n".join(fused).decode()} if fused else {}
        adapter = {"adapterIndex": str(self._adapter_index)}
        options.add_provider_for_devices(self._offered()[:1], self.settings | adapter | on_cpu)

    @classmethod
    def _adapters(cls) -> dict[int, str]:
        """Those that may be used, by the plug-in's numbers. It does not say what they are."""
        if sys.platform != "linux":
            cls._register()
            count = len(cls._offered())
            return {n: f"adapter {n + 1} of {count}, the fastest first" for n in range(count)}
        found, allows_software = vulkan_adapters(), os.environ.get(ALLOW_SOFTWARE) == "1"
        allowed = {
            index: f"{x.name}, in software" if x.kind == SOFTWARE else x.name
            for index, x in enumerate(found)
            if x.kind != SOFTWARE or allows_software
        }
        if not allowed:
            others = f", only {found[0].name}, which {ALLOW_SOFTWARE}=1 allows" if found else ""
            raise XLNetError(f"Vulkan offers no GPU{others}. {cls.install}")
        return allowed

    @classmethod
    def _register(cls) -> None:
        path = import_extra("onnxruntime_ep_webgpu", "webgpu", "WebGPU").get_library_path()
        with explained("load WebGPU", "Run `pip install --upgrade onnxruntime`."):
            if not cls._offered():
                onnxruntime.register_execution_provider_library(cls.kind, path)
            if not cls._offered() and sys.platform == "linux":
                # It looks for GPUs in /sys, which a container may hide. Vulkan has shown us one.
                onnxruntime.unregister_execution_provider_library(cls.kind)
                with _environment({ALLOW_SOFTWARE: "1"}):
                    onnxruntime.register_execution_provider_library(cls.kind, path)
        if not cls._offered():
            onnxruntime.unregister_execution_provider_library(cls.kind)
            raise XLNetError(f"onnxruntime finds no GPU. {cls.install}")

    @classmethod
    def _offered(cls) -> list[Any]:
        return [each for each in onnxruntime.get_ep_devices() if each.ep_name == cls.provider]


KINDS: dict[str, type[Device]] = {each.kind: each for each in (Device, WebGpu, Cuda)}


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    title = "the device"

    device: str = option("cpu", f"{', '.join(KINDS)}, or a GPU by its number, as in cuda:1")
    threads: int | None = int_option(
        None, "default: every core, shared among ranks", 1, MOST_THREADS
    )


def parse_device(name: str) -> tuple[type[Device], int | None]:
    """The kind, and the number in a name such as "cuda:1"."""
    found = re.fullmatch(r"([a-z]+)(?::([0-9]{1,4}))?", name) if isinstance(name, str) else None
    if not found or found[1] not in KINDS:
        raise XLNetError(
            f"device is {name!r:.60}, but must be one of {', '.join(KINDS)}. "
            'A number chooses among GPUs, as in "cuda:1".'
        )
    return KINDS[found[1]], int(found[2]) if found[2] else None


def find_device(name: str, threads: int | None = None) -> Device:
    """Without a number, the processes that a launcher started take this machine's GPUs in turn."""
    kind, index = parse_device(name)
    if threads is not None:
        threads = check_int("threads", threads, 1, MOST_THREADS)
    count = len(kind.installed())
    if index is None:
        index = _launcher_says(LOCAL_RANK, 0) % count
    elif index >= count:
        raise XLNetError(
            f"There is no {name}: this machine has {count} of that kind, counted from 0. "
            "`xlnet-onnx devices` lists them."
        )
    device = kind(index, threads)
    device.start()
    return device


@dataclass(frozen=True)
class DeviceStatus:
    device: str
    usable: bool
    description: str  # or the reason why not


def list_devices() -> Iterator[DeviceStatus]:
    """Each GPU is tried in a process of its own, as WebGPU allows a process only one."""
    from concurrent.futures import ProcessPoolExecutor  # slow to import, and seldom needed

    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        for kind in KINDS.values():
            try:
                installed = kind.installed()
            except XLNetError as error:
                yield DeviceStatus(kind.kind, False, str(error))
                continue
            for index, description in enumerate(installed):
                name = str(kind(index))
                fault = processes.submit(find_device, name).exception() if kind.is_gpu else None
                yield DeviceStatus(
                    name, not fault, f"{description}: {fault}" if fault else description
                )


def share_of_cores(ranks: int = 1) -> int:
    """Of the machine's or the container's, unless this process is already confined to fewer."""
    share = max(min([os.cpu_count() or 1, *cpu_quotas()]) // ranks, 1)
    return min(share, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else share


def cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    """In cores, rounded up, of this process's control groups and those above them."""
    own = root / "proc/self/cgroup"
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        below = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controllers / x for x in (below, *below.parents)):
            with suppress(OSError, ValueError):  # no such group here, or "max"
                quota, period = map(int, " ".join((folder / x).read_text() for x in files).split())
                yield from ([-(-quota // period)] if quota > 0 else [])


def ranks_here() -> int:
    return _launcher_says(LOCAL_SIZE, 1)


@contextmanager
def explained(action: str, advice: str) -> Iterator[None]:
    """onnxruntime's errors have no base class, begin with C++ signatures and end with the cause."""
    try:
        yield
    except XLNetError:
        raise
    except Exception as error:
        line = " ".join(str(error).split()).rstrip(".")
        reason = line if len(line) < 300 else f"...{line[-300:]}"
        raise BackendError(f"onnxruntime could not {action}: {reason}. {advice}") from error


def _launcher_says(variables: tuple[str, ...], otherwise: int) -> int:
    said = (os.environ.get(name, "") for name in variables)
    return next((int(number) for number in said if number.isdecimal()), otherwise)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """For a while only, so that the processes that this one starts can choose for themselves."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
