from xml.etree import ElementTree

import pytest
from rich.console import Console

from moorage.model.requests import Policy
from moorage.replay.chart import Axis, plan_charts
from moorage.replay.result import Placement, summarize
from moorage.replay.svg_chart import draw_svg
from moorage.replay.terminal_chart import draw_charts
from tests.support.traces import pod


def filling_to(policy, percent, *, arrived=130):
    pods = [pod(str(number)) for number in range(arrived)]
    placements = [Placement(each.name, "n" if number < percent else "") for number, each in enumerate(pods)]
    return summarize(policy, pods, placements, capacity=100_000, seconds=1)


CLOSE = [filling_to(Policy.PRICED, 96), filling_to(Policy.BINPACK, 95), filling_to(Policy.SPREAD, 93)]


def as_text(charts, width):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(draw_charts(charts, width=width))
    return capture.get().splitlines()


AXES = {
    "round ends are kept": ((0, 100, 5), (0, 20, 40, 60, 80, 100)),
    "other ends grow to the next tick": ((88, 131, 7), (80, 90, 100, 110, 120, 130, 140)),
    "a small range gets fractions": ((0, 0.25, 5), (0, 0.1, 0.2, 0.3)),
    "an empty range still has a length": ((0, 0, 5), (0, 0.1)),
}


@pytest.mark.parametrize(("given", "ticks"), AXES.values(), ids=list(AXES))
def test_axes(given, ticks):
    low, high, intervals = given
    assert Axis.covering(low, high, intervals=intervals).ticks == ticks


def test_a_cluster_that_never_fills_gets_no_close_view():
    assert len(plan_charts([filling_to(Policy.PRICED, 60, arrived=60)])) == 1


def test_policies_a_point_apart_end_on_rows_of_their_own_beside_their_values():
    _, close_view = plan_charts(CLOSE)
    rows = [line.split("|") for line in as_text([close_view], 80) if "|" in line]
    assert {label.strip(): marks.split()[-1][-1] for label, marks in rows if marks[-10:].strip()} == {
        "4": "*",
        "5": "o",
        "7": "x",
    }


@pytest.mark.parametrize(("width", "side_by_side"), [(60, False), (80, True), (200, True)])
def test_charts_stand_side_by_side_where_there_is_room(width, side_by_side):
    lines = as_text(plan_charts(CLOSE), width)
    assert "GPUs allocated" in lines[0]
    assert ("Unallocated" in lines[0]) == side_by_side
    assert lines[-1].split() == ["*", "priced", "o", "binpack", "x", "spread"]


def test_the_image_puts_each_curve_where_its_axis_says():
    image = ElementTree.fromstring(draw_svg(plan_charts(CLOSE)))
    _, close_view = image.findall("{*}g")
    heights = {label.text: label.get("y") for label in close_view.findall("{*}text[@text-anchor='end']")}
    ends = {line.get("class"): line.get("points").rpartition(",")[2] for line in close_view.findall(".//{*}polyline")}
    assert ends == {"priced": heights["4"], "binpack": heights["5"], "spread": heights["7"]}
