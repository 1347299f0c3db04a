"""Runs NvmlDriver in a process of its own, since LD_LIBRARY_PATH is read only when a process starts."""

import ctypes
import os
import pickle
import queue
import subprocess
import sys

from moorage.drivers.protocol import DriverError


class Child:
    """Passes on calls to `start`, to `told`, to the driver's methods, and to the library's stub_ functions."""

    def __init__(self, libraries):
        env = os.environ | {"LD_LIBRARY_PATH": str(libraries)}
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
        )

    def __getattr__(self, name):
        def remote(*arguments):
            pickle.dump((name, arguments), self._process.stdin)
            self._process.stdin.flush()
            result = pickle.load(self._process.stdout)
            if isinstance(result, DriverError):
                raise result
            return result

        return remote

    def close(self):
        self._process.communicate()


def _serve():
    from moorage.drivers.nvml import NvmlDriver
    from moorage.drivers.nvml.calls import attempt

    driver, signals = None, queue.SimpleQueue()
    while sys.stdin.buffer.peek(1):
        (name, arguments), result = pickle.load(sys.stdin.buffer), None
        try:
            if name == "start":
                if driver:  # As if its process had ended.
                    attempt("nvmlShutdown")
                driver = NvmlDriver(*arguments)
            elif name == "watch":
                driver.watch(signals.put)
            elif name == "told":
                result = signals.get(timeout=20)
            elif name.startswith("stub_"):
                result = getattr(ctypes.CDLL("libnvidia-ml.so.1"), name)(*arguments)
            else:
                result = getattr(driver, name)(*arguments)
        except DriverError as error:
            result = error
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
