import json
import subprocess
import sys

import pytest
import yaml

from moorage.cli.options import Format
from moorage.cli.output import as_data
from moorage.cli.words import read_line
from moorage.kube.resources import NAMESPACES, PODS
from tests.support.manifests import node, pod

LINES = {
    "-n team why p": "why -n team p",
    "--context=c -A -ojson status": "status --context=c -A -ojson",
    "-n status why p": "why -n status p",
    "--context c device -o=yaml list n": "device list --context c -o yaml n",
    "-n team sandbox logs p": "sandbox logs -n team p",
    "device cordon n 0 --reason -o=x": "device cordon n 0 --reason -o=x",
    "launch -- train -n=3 -o x": "launch -- train -n=3 -o x",
    "help device list": "device list --help",
}


@pytest.fixture
def cluster(live, command):
    if not live.get(NAMESPACES, "elsewhere"):
        live.call("POST", NAMESPACES.path(), {"metadata": {"name": "elsewhere"}})
    live.add(node("n1"), pod("twin", 99), pod("placed", nodeName="n1"))
    for name in "twin", "far":
        live.call("POST", PODS.path("elsewhere"), pod(name, 99) | {"metadata": {"name": name}})
    yield lambda *words: command("--kubeconfig", live.plane.kubeconfig, *words)
    live.call("DELETE", PODS.path("elsewhere"), {"gracePeriodSeconds": 0})


@pytest.mark.parametrize(("typed", "meant"), LINES.items(), ids=list(LINES))
def test_shared_flags_may_come_first(typed, meant):
    line = read_line(typed.split())
    assert [*line.path, *line.arguments] == meant.split()


def test_status_shows_every_namespace_unless_given_one(cluster):
    def waiting(*flags):
        return {each["pod"] for each in yaml.safe_load(cluster(*flags, "status", "-o=yaml").out)["waiting"]}

    assert waiting() == waiting("-n", "elsewhere", "-A") == {"default/twin", "elsewhere/twin", "elsewhere/far"}
    assert waiting("-n", "elsewhere") == {"elsewhere/twin", "elsewhere/far"}


def test_names_are_spelt_as_for_kubectl(cluster):
    for spelling in "placed", "pod/placed", "pods/placed", "po placed", "Pod placed":
        assert cluster("why", *spelling.split()).out == "default/placed is bound to n1.\n"
    for spelling in "n1", "node/n1", "no n1":
        assert json.loads(cluster("status", *spelling.split(), "-ojson").out)["name"] == "n1"
    assert "there is no gang g " in cluster("why", "gangs.moorage.dev/g").err


def test_why_finds_a_name_in_any_namespace_but_does_not_guess(cluster):
    assert cluster("why", "-A", "far").out.startswith("elsewhere/far is waiting")
    assert "default, elsewhere each have the pod twin" in cluster("why", "-A", "twin").err


def test_bad_news_is_0_unless_asked(cluster):
    for line, status in {"why twin": 3, "why placed": 0, "status": 3, "status n1": 0, "device list": 0}.items():
        assert (cluster(*line.split()).status, cluster(*line.split(), "--exit-code").status) == (0, status)


@pytest.mark.parametrize("line", ["status", "why twin", "device list --all", "defrag"])
def test_yaml_holds_what_json_does(cluster, line):
    as_yaml, as_json = (cluster("-o", format, *line.split()).out for format in ("yaml", "json"))
    assert not as_yaml.startswith("{")
    assert yaml.safe_load(as_yaml) == json.loads(as_json)


def test_yaml_quotes_what_go_would_not_read_as_a_string():
    assert as_data(["n", "1e3", "089", "n1", 1000], Format.YAML) == "- 'n'\n- '1e3'\n- '089'\n- n1\n- 1000\n"


def test_manifests_come_as_json_too(command):
    assert json.loads(command("crds", "-o", "json").out)["items"] == list(yaml.safe_load_all(command("crds").out))
    words = ("webhook-config", "--service", "a/b")
    assert json.loads(command(*words, "-o", "json").out) == yaml.safe_load(command(*words).out)


def test_kubectl_runs_it_as_a_plugin_and_completes_for_it(cluster, binaries, installed):
    def kubectl(*words):
        done = subprocess.run([binaries.path("kubectl"), *words], env=installed, capture_output=True, text=True)
        return done.stdout

    assert "Usage: kubectl moorage why " in kubectl("moorage", "why", "--help")
    assert json.loads(kubectl("moorage", "-o", "json", "device", "list", "--all"))["devices"][0]["node"] == "n1"
    assert kubectl("__complete", "moorage", "why", "-n", "elsewhere", "").split() == ["far", "twin", ":4"]


def test_completion_offers_commands_flags_and_names(cluster, command, live):
    config = live.plane.kubeconfig
    for typed, offered in {
        "de": "defrag demo device",
        "device un": "uncordon",
        "why --wa": "--watch",
        "--cont": "--context",
        "status -o ": "json text yaml",
        "status --output=y": "yaml",
        "--context ": yaml.safe_load(config.read_text())["current-context"],
        "-n else": "elsewhere",
        "why ": "placed twin",
        "why pods/t": "pods/twin",
        "why po t": "twin",
        "-A defrag f": "far",
        "device drain ": "n1",
        "device drain n1 0 ": "",
    }.items():
        assert command("__complete", "--kubeconfig", config, *typed.split(" ")).out.split() == [*offered.split(), ":4"]


@pytest.mark.parametrize("typed", ["status --kubeconfig ", "why ", "--context ", "launch ", "why --bogus -n "])
def test_completion_leaves_it_to_the_shell_when_it_has_nothing(command, typed):
    assert command("__complete", *typed.split(" ")) == (0, ":0\n", "")


def test_bash_completes_with_the_script(installed):
    script = """
        source <(moorage completion bash)
        press_tab() { COMP_LINE=$1 COMP_POINT=${#1}; _moorage moorage "$2"; echo "${COMPREPLY[*]}"; }
        press_tab "moorage sta" sta
        press_tab "moorage status --output=y" y
        press_tab "moorage completion " ""
    """
    done = subprocess.run(["bash", "-c", script], env=installed, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["status", "yaml", "bash fish zsh"]


def test_help_groups_the_commands_and_imports_none():
    code = "import sys; from moorage.cli.main import main\ntry: main()\nfinally: print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert done.stdout.index("Look at a cluster") < done.stdout.index(" why ") < done.stdout.index("Services")
    heavy = {"aiohttp", "asyncio", "grpc", "msgspec", "numba", "numpy", "yaml", "moorage.cli.status", "moorage.kube"}
    assert heavy & set(done.stderr.split()) == set()
    assert "moorage.cli.commands" in done.stderr.split()
