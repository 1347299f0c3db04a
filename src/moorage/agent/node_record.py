"""What the agent says of its devices in the node's labels and annotations."""

from collections.abc import Iterable

from moorage.agent.ascend.health_records import RESET_INFO, reset_info
from moorage.agent.health.keeper import Keeper
from moorage.agent.publisher import Publication
from moorage.agent.settings import HealthSettings
from moorage.agent.stock import Stock
from moorage.dialects import health, native
from moorage.drivers.protocol import Survey

_BEFORE_A5 = {"huawei.com/Ascend910"}  # What Ascend's own plugin may have left on a node that now offers another name.
_LONGEST_NOTICE = 1024


def node_record(
    stock: Stock | None,
    keeper: Keeper,
    settings: HealthSettings,
    *,
    problems: Iterable[str],
    closed: str,
    offered: frozenset[str],
) -> Publication:
    """`closed` says why no device takes new work, if so. `offered` is every resource that the agent ever offered."""
    notes = {
        native.AGENT_NOTICE: "; ".join(filter(None, problems))[:_LONGEST_NOTICE] or None,
        health.REPORT: health.write(keeper.published()),
    }
    if stock is None or not stock.survey.devices:
        return Publication(annotations=notes)
    notes[native.INVENTORY] = stock.inventory(closed, judge=keeper.verdict)
    if survey := ascend_survey(stock, settings):
        notes[RESET_INFO] = reset_info(survey, keeper.report)
    return Publication(
        labels=stock.platform.labels(stock.survey),
        annotations=stock.platform.annotations(stock.survey) | notes,
        withdrawn=(offered | _BEFORE_A5) - stock.slots().keys(),
    )


def ascend_survey(stock: Stock | None, settings: HealthSettings) -> Survey | None:
    """None unless Ascend's records are to be written."""
    if stock and settings.ascend_records and stock.survey.vendor == "ascend" and stock.survey.devices:
        return stock.survey
    return None
