import re
from collections import Counter

from prometheus_client import generate_latest

from moorage.agent.metrics import exposition, health_exposition
from moorage.agent.nvidia import NvidiaSettings
from moorage.agent.nvidia.platform import NvidiaPlatform
from moorage.agent.platform import Host
from moorage.agent.stock import Stock
from moorage.assembler.metrics import Metrics
from moorage.drivers.simulated import MACHINES
from moorage.kube.resources import QUEUES
from moorage.model.health import Report
from tests.support.helm import CHART
from tests.support.queues import put, queue
from tests.support.world import simulated


@simulated
async def test_the_alerts_and_the_dashboard_use_only_series_that_exist(world):
    put(world, queue("team", 1))
    replica = await world.start()
    await world.until(lambda: world.api.get(QUEUES, "team").get("status"))
    stock = Stock(survey=MACHINES["h100"]("node", 0), platform=NvidiaPlatform(NvidiaSettings(), Host()), items={})
    scrapes = [
        *replica.scheduler.scrape(),
        exposition(stock, [], {}),
        health_exposition([], Report(), Counter()),
        generate_latest(Metrics().registry),
    ]
    served = set(re.findall(r"^(?:# TYPE )?(moorage_\w+)", b"".join(scrapes).decode(), re.MULTILINE))
    for name in ("alerts.yaml", "grafana.json"):
        used = set(re.findall(r"moorage_\w+", (CHART / "files" / name).read_text()))
        assert used
        assert used - served == set()
