"""Prints the devices that a HIP library lists. It is run as a script, since loading HIP can crash or hang."""

import ctypes
import json
import os
import struct
import sys

MARK = "rocmenv-hip:"  # some drivers print lines of their own

_NO_DEVICE = 100
_NO_DIALOGS = 0x8003
# name, uuid, totalGlobalMem, integrated and gcnArchName, of hipDeviceProp_tR0600 in hip_runtime_api.h
_PROPERTIES = struct.Struct("<256s16s16xQ100xi760x256s56x")


def devices(library: str) -> list[dict[str, object]]:
    hip, count = ctypes.CDLL(library), ctypes.c_int()
    if (error := hip.hipGetDeviceCount(ctypes.byref(count))) not in (0, _NO_DEVICE):
        raise OSError(f"hipGetDeviceCount gave error {error}")
    return [_device(hip, index) for index in range(count.value)]


def _device(hip: ctypes.CDLL, index: int) -> dict[str, object]:
    properties = ctypes.create_string_buffer(_PROPERTIES.size)
    if error := hip.hipGetDevicePropertiesR0600(properties, index):
        raise OSError(f"hipGetDeviceProperties gave error {error}")
    name, uuid, memory, integrated, architecture = _PROPERTIES.unpack(properties.raw)
    return {
        "gfx": _text(architecture).partition(":")[0],
        "name": _text(name),
        "uuid": f"GPU-{_text(uuid)}" if _text(uuid).isalnum() else "",
        "memory_bytes": memory,
        "integrated": bool(integrated),
    }


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace").strip()


if __name__ == "__main__":
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(_NO_DIALOGS)
    print(f"\n{MARK}{json.dumps(devices(sys.argv[1]))}", flush=True)
    os._exit(0)  # HIP can hang while it is unloaded
