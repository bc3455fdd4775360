"""The GPUs that this machine's drivers offer. onnxruntime tells neither their number nor kind."""

import ctypes
import struct
import sys
from dataclasses import dataclass

# Vulkan's kinds of device. WebGPU numbers adapters in this order, and then any others.
DISCRETE, INTEGRATED, SOFTWARE = PREFERRED = 2, 1, 4
VULKAN_1_1, MOST_ADAPTERS = 1 << 22 | 1 << 12, 64
APPLICATION_INFO, INSTANCE_INFO = 0, 1  # the tags with which Vulkan's structures begin
CAPABILITY = 75, 76  # CUDA's attributes for the major and the minor number


@dataclass(frozen=True)
class VulkanAdapter:
    name: str
    kind: int


@dataclass(frozen=True)
class CudaGpu:
    name: str
    capability: tuple[int, int]


def cuda_gpus() -> list[CudaGpu]:
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return []
    count, gpu, name, gpus = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256), []
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    for index in range(count.value):
        cuda.cuDeviceGet(ctypes.byref(gpu), index)
        cuda.cuDeviceGetName(name, len(name), gpu)
        major, minor = numbers = ctypes.c_int(), ctypes.c_int()
        for number, attribute in zip(numbers, CAPABILITY, strict=True):
            cuda.cuDeviceGetAttribute(ctypes.byref(number), attribute, gpu)
        gpus.append(CudaGpu(name.value.decode(), (major.value, minor.value)))
    return gpus


def vulkan_adapters() -> list[VulkanAdapter]:
    """In the order in which WebGPU numbers them."""
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return []
    application = _structure("IPPIPII", APPLICATION_INFO, 0, 0, 0, 0, 0, VULKAN_1_1)
    info = _structure("IPIPIPIP", INSTANCE_INFO, 0, 0, ctypes.addressof(application), 0, 0, 0, 0)
    instance, count = ctypes.c_void_p(), ctypes.c_uint32(MOST_ADAPTERS)
    if vulkan.vkCreateInstance(info, None, ctypes.byref(instance)):
        return []
    handles, adapters = (ctypes.c_void_p * MOST_ADAPTERS)(), []
    failed = vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0
    for handle in [] if failed else handles[: count.value]:
        properties = _structure("1024x")
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
        kind, name = struct.unpack_from("16xI256s", properties)
        adapters.append(VulkanAdapter(name.split(b"\0")[0].decode(), kind))
    vulkan.vkDestroyInstance(instance, None)
    return sorted(adapters, key=lambda adapter: (*PREFERRED, adapter.kind).index(adapter.kind))


def _structure(layout: str, *fields: int) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(struct.pack(layout, *fields))
