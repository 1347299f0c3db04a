import pytest

from tests.agent.kubelet.rig import GPU, Rig
from tests.support.kubelet import FakeKubelet, eventually


@pytest.fixture
def cdi():
    return True


@pytest.fixture
async def kubelet(cdi):
    async with FakeKubelet(cdi=cdi) as kubelet:
        yield kubelet


@pytest.fixture
async def rig(kubelet):
    rig = Rig(kubelet)
    rig.start()
    await kubelet.offered(GPU)
    await eventually(lambda: rig.plugins.registered)
    yield rig
    await rig.stop()
