import asyncio

import pytest

from moorage.http.listening import serving
from moorage.launch.archive import archive
from tests.launch.rig import Pod


@pytest.fixture(scope="session")
def archive_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("launcher") / "launch.pyz"
    path.write_bytes(archive())
    return path


@pytest.fixture
async def pod(archive_file, tmp_path):
    pod = Pod(archive_file, tmp_path)
    async with (
        await asyncio.start_server(pod.greet, "127.0.0.1", 0) as engines,
        serving(pod.assembler.app, ("127.0.0.1", 0)) as (host, pod.port),
    ):
        pod.environment["MOORAGE_ASSEMBLER"] = f"http://{host}:{pod.port}"
        pod.environment["TEST_PORT"] = str(engines.sockets[0].getsockname()[1])
        yield pod
        await pod.close()
