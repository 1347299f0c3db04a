"""A stand-in engine. It dials the test, says how it was started, and then does as it is told, one line at a time."""

import json
import os
import signal
import socket
import sys
from pathlib import Path

line = socket.create_connection(("127.0.0.1", int(os.environ["TEST_PORT"])))


def tell(value):
    line.sendall(json.dumps(value).encode() + b"\n")


def trap():
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda number, _frame: tell(number))


table = Path(os.environ["RANKTABLE_PATH"]).read_text() if "RANKTABLE_PATH" in os.environ else None
tell({"pid": os.getpid(), "arguments": sys.argv[1:], "environment": dict(os.environ), "table": table})
for order in line.makefile():
    verb, *words = order.split()
    if verb == "exit":
        os._exit(int(words[0]))
    elif verb == "trap":
        trap()
    elif verb == "worker" and os.fork() == 0:
        os.setsid()
        if words == ["orphaned"] and os.fork():
            os._exit(0)
        os.execv(sys.executable, [sys.executable, "-IS", __file__])
    tell(verb)
