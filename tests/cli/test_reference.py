"""docs/reference.md keeps up with the source."""

import re
from pathlib import Path

import yaml
from typer.main import get_command

from moorage.cli.commands import build_app
from moorage.cli.exits import Exit
from moorage.cli.words import subcommands
from moorage.dialects.crds import definitions
from moorage.launch.settings import build_parser

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/reference.md").read_text()
KEY = r"(?<![\w.])moorage\.dev/[a-z][a-z0-9-]*"
# Where a series' name is made from parts: the whole, and what finds the parts in that file.
COMPOSED = {
    "moorage_assembler_{name}": r'self\._(?:gauge|counter)\(\s*"(\w+)"',
    "moorage_device_{name}": r'^ +\("(\w+)", "',
    "moorage_pod_{name}": r'_family\(\s*"(\w+)"',
    "moorage_queue_{field}_devices": r'^ +"(\w+)": "',
}


def texts(*patterns):
    return [path.read_text() for pattern in patterns for path in ROOT.glob(pattern)]


def section(title):
    found = re.search(rf"^#+ {title}\n(.*?)(?=^##|\Z)", PAGE, re.MULTILINE | re.DOTALL)
    return found[1] if found else ""


def flags_in(text):
    return set(re.findall(r"(?:^\| |, )`(--?[\w-]+)`(?=,| \|)", text, re.MULTILINE))


def test_every_command_is_listed_with_exactly_its_flags():
    shared = flags_in(section("Shared"))
    for name, command in subcommands(get_command(build_app())).items():
        for words in [f"{name} {inner}" for inner in subcommands(command)] or [name]:
            assert f"| `moorage {words}" in PAGE
        parameters = [each for inner in (command, *subcommands(command).values()) for each in inner.params]
        flags = {flag for each in parameters for flag in (*each.opts, *each.secondary_opts) if flag.startswith("-")}
        if name == "launch":
            flags = set(re.findall(r"^  (--[\w-]+)", build_parser({}).format_help(), re.MULTILINE))
        assert flags_in(section(name)) == flags - shared, name


def test_every_exit_code_is_listed():
    assert [int(code) for code in re.findall(r"^\| (\d+) \|", section("Exit codes"), re.MULTILINE)] == list(Exit)


def test_exactly_the_keys_in_the_source_are_listed():
    source = "\n".join(texts("src/**/*.py", "charts/**/*.yaml", "charts/**/*.tpl"))
    assert set(re.findall(KEY, PAGE)) == set(re.findall(KEY, source))


def test_every_custom_resource_is_listed():
    kinds = {crd["spec"]["names"]["kind"] for crd in yaml.safe_load_all(definitions())}
    assert set(re.findall(r"^\| `(\w+)`", section("Custom resources"), re.MULTILINE)) == kinds


def test_exactly_the_metrics_in_the_source_are_listed():
    names = set()
    for text in texts("src/**/*.py"):
        for name in re.findall(r'(?:Counter|Gauge|Histogram|Summary|MetricFamily)\(\s*f?"(moorage_[\w{}]+)"', text):
            parts = re.findall(COMPOSED[name], text, re.MULTILINE) if "{" in name else [""]
            names |= {re.sub(r"\{\w+\}", part, name) for part in parts}
    assert {name.removesuffix("_total") for name in re.findall(r"`(moorage_\w+)`", PAGE)} == names


def test_every_link_leads_to_a_page():
    assert [page for page in re.findall(r"\]\(([\w-]+\.md)", PAGE) if not (ROOT / "docs" / page).exists()] == []
