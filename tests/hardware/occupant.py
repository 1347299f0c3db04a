"""Holds memory on the GPU with the given UUID and fills it over and over, through CUDA's driver API."""

import ctypes
import os
import select
import sys

uuid, mib = sys.argv[1:]
os.environ["CUDA_VISIBLE_DEVICES"] = uuid
cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if code := getattr(cuda, name)(*arguments):
        sys.exit(f"{name} failed with {code}")


context, memory, size = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_size_t(int(mib) << 20)
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
call("cuCtxSetCurrent", context)
call("cuMemAlloc_v2", ctypes.byref(memory), size)
print("working", flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    call("cuMemsetD8_v2", memory, 1, size)
    call("cuCtxSynchronize")
