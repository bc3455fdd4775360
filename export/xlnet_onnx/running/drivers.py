"""The GPUs that this machine's drivers offer. onnxruntime tells neither their number nor kind."""

import ctypes
import struct
import sys
from dataclasses import dataclass

# Vulkan's kinds of device, in the order in which WebGPU prefers them.
DISCRETE, INTEGRATED, VIRTUAL, OTHER, SOFTWARE = PREFERRED = 2, 1, 3, 0, 4
VULKAN_1_1, MOST_ADAPTERS = 1 << 22 | 1 << 12, 64
# The tags with which Vulkan's structures begin.
APPLICATION_INFO, INSTANCE_INFO, PROPERTIES, PCI_BUS_INFO = 0, 1, 1000059001, 1000212000


@dataclass(frozen=True)
class Adapter:
    name: str
    kind: int
    vendor_id: int
    device_id: int
    slot: str  # on the PCI bus, if the driver tells it. Nothing else tells two of one model apart.

    @property
    def rank(self) -> int:
        return PREFERRED.index(self.kind)

    @property
    def alone(self) -> dict[str, str]:
        """Variables that hide all others: from Vulkan's loader, and from Mesa's selection layer."""
        return {
            "VK_LOADER_VENDOR_ID_FILTER": hex(self.vendor_id),
            "VK_LOADER_DEVICE_ID_FILTER": hex(self.device_id),
            "DRI_PRIME": self.slot or f"{self.vendor_id:x}:{self.device_id:x}",
            "MESA_VK_DEVICE_SELECT_FORCE_DEFAULT_DEVICE": "1",
        }


def cuda_gpus() -> list[str]:
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return []
    count, gpu, name, names = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256), []
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    for index in range(count.value):
        cuda.cuDeviceGet(ctypes.byref(gpu), index)
        cuda.cuDeviceGetName(name, len(name), gpu)
        names.append(name.value.decode())
    return names


def vulkan_adapters() -> list[Adapter]:
    """The one that WebGPU would take comes first."""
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
        vendor_id, device_id, kind, name = struct.unpack_from("8x3I256s", properties)
        slot = "" if kind == SOFTWARE else _pci_slot(vulkan, handle)
        adapters.append(Adapter(name.split(b"\0")[0].decode(), kind, vendor_id, device_id, slot))
    vulkan.vkDestroyInstance(instance, None)
    return sorted(adapters, key=lambda adapter: adapter.rank)


def _pci_slot(vulkan: ctypes.CDLL, handle: int | None) -> str:
    bus = _structure("IP4i", PCI_BUS_INFO, 0, -1, 0, 0, 0)
    properties = _structure("IP1024x", PROPERTIES, ctypes.addressof(bus))
    vulkan.vkGetPhysicalDeviceProperties2(ctypes.c_void_p(handle), properties)
    place = struct.unpack_from("IP4i", bus)[2:]
    return "pci-{:04x}_{:02x}_{:02x}_{:x}".format(*place) if place[0] >= 0 else ""


def _structure(layout: str, *fields: int) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(struct.pack(layout, *fields))
