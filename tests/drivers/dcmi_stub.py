"""Machines behind the C library that stands in for libdcmi."""

import ctypes
import os
import shutil
from pathlib import Path

from moorage.drivers.dcmi import DcmiDriver
from tests.support.native import build_library

SOURCE = Path(__file__).parent / "stubs" / "dcmi.c"
NODE = -1

B3 = {"name": "910B3", "board": 0x30, "hbm": 65536, "cores": 20}
A3 = {"name": "Ascend910", "board": 0xB0, "hbm": 65536, "cores": 20}
A5 = {"name": "Ascend950PR", "board": 0x01, "hbm": 131072, "cores": 32}
P3 = {"name": "310P3", "board": 0x64, "ddr": 21527, "cores": 8}


def build_releases(directory):
    releases = {}
    for release, macro in (("current", "CURRENT"), ("old", "OLD_DRIVER"), ("v2", "V2")):
        source = directory / f"{release}.c"
        source.write_text(f'#define {macro}\n#include "{SOURCE.resolve()}"\n')
        releases[release] = build_library(source, f"{release}.so", directory)
    releases["switch"] = build_library(SOURCE.with_name("lingqu.c"), "switch.so", directory)
    return releases


class Machine:
    """It has its own copy of the library, and so its own state. Chips are numbered in the order they are added."""

    def __init__(self, built, root):
        self.home, self.sysfs = root / "driver" / "lib64", root / "sys"
        for directory in (self.home.parent, self.home):
            directory.mkdir(mode=0o755)
        self.path = shutil.copy(built, self.home / "libdcmi.so")
        self.path.chmod(0o555)
        loader = ctypes.CDLL(None)
        loader.dlopen.restype = loader.dlsym.restype = ctypes.c_void_p
        self._handle = ctypes.c_void_p(loader.dlopen(bytes(self.path), os.RTLD_LAZY))
        self._dlsym = loader.dlsym
        self.hccn_tool, self.proc = root / "driver" / "tools" / "hccn_tool", root / "proc"
        self.count, self.now = 0, 0.0
        self.set(NODE, version="25.2.0")

    def control(self, name, *arguments):
        return ctypes.CFUNCTYPE(ctypes.c_int)(self._dlsym(self._handle, f"stub_{name}".encode()))(*arguments)

    def set(self, chip, **facts):
        for key, value in facts.items():
            self.control("set", chip, key.encode(), str(value).encode())

    def add(self, count, per_card=1, **facts):
        """Card ids are sparse, and logic ids run against physical ones."""
        for number in range(self.count, self.count + count):
            card, device = divmod(number, per_card)
            self.set(
                number, **{"card": 3 * card + 2, "device": device, "logic": 40 - number, "physical": number} | facts
            )
        self.count += count
        return self

    def write(self, path, text):
        (self.sysfs / path).parent.mkdir(parents=True, exist_ok=True)
        (self.sysfs / path).write_text(text)

    def add_switches(self, built):
        path = shutil.copy(built, self.home / "liblingqu-dcmi.so")
        path.chmod(0o555)
        return ctypes.CDLL(str(path))

    def steps(self):
        text = ctypes.create_string_buffer(512)
        self.control("steps", text)
        return text.value.decode().split()

    def pass_time(self, seconds):
        self.now += seconds

    def driver(self):
        return DcmiDriver(
            [self.home],
            self.sysfs,
            proc=self.proc,
            clock=lambda: self.now,
            sleep=self.pass_time,
        )
