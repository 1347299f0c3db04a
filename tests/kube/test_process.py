import subprocess
import sys

from moorage.sandbox.credentials import issue_credentials

# It reports what uvloop would: the same error on an open connection, and then on a closed one.
REPLICA = """
import asyncio, socket, sys
from pathlib import Path
from moorage.kube.process import run_replica

async def serve(client, identity):
    loop, (ours, theirs) = asyncio.get_running_loop(), socket.socketpair()
    transport, _ = await loop.create_connection(asyncio.Protocol, sock=ours)
    for state in ("open", "closed"):
        error = RuntimeError(f"while {state}")
        loop.call_exception_handler(dict(message="Fatal error on SSL protocol", exception=error, transport=transport))
        transport.abort()

run_replica(serve, Path(sys.argv[1]), None)
"""


def test_a_late_write_to_a_closed_tls_connection_is_no_error(tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_bytes(issue_credentials(tmp_path).kubeconfig("https://127.0.0.1:1"))  # It is never called.
    errors = subprocess.run(
        [sys.executable, "-c", REPLICA, kubeconfig], capture_output=True, text=True, check=True
    ).stderr
    assert "while open" in errors
    assert "while closed" not in errors
