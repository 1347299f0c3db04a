import copy

import pytest
from msgspec.structs import replace

from moorage.dialects.admission.launcher import ARCHIVE, PYTHON, Launcher, inject
from moorage.dialects.instances.keys import INSTANCE, LAUNCH
from tests.support.admission import OPTIONS, admitted, as_sent, configured, denial, env_of, limits_of
from tests.support.manifests import GPU, GPU_CORES, container, pod

LAUNCHER = Launcher(image="example.invalid/launcher", assembler_url="https://assembler:8443", assembler_ca="PEM")
LAUNCHING = replace(OPTIONS, launcher=lambda: LAUNCHER)


def member(engine=None, *, labels=None, annotations=None, **spec):
    main = container(**{"command": ["train"], "args": ["--fast"]} | (engine or {}))
    return pod(
        "p",
        labels={INSTANCE: "job"} if labels is None else labels,
        annotations={LAUNCH: "main"} | (annotations or {}),
        **{"containers": [container("logs"), main], "schedulerName": "default-scheduler"} | spec,
    )


def test_only_the_named_container_is_wrapped_and_given_the_token():
    stored = admitted(member({"env": [{"name": "MOORAGE_ASSEMBLER", "value": "old"}]}), options=LAUNCHING)
    spec = stored["spec"]
    [copier], [logs, main] = spec["initContainers"], spec["containers"]
    assert (copier["image"], copier["command"]) == (LAUNCHER.image, ["cp", "/opt/moorage/launch.pyz", ARCHIVE])
    assert (main["command"], main["args"]) == (["python3", "-I", ARCHIVE, "--", "train"], ["--fast"])
    assert sorted(env_of(stored, 2))[:2] == [
        ("MOORAGE_ASSEMBLER", "https://assembler:8443"),
        ("MOORAGE_ASSEMBLER_CA", "PEM"),
    ]
    token = {"audience": "moorage.dev/assembler", "expirationSeconds": 3600, "path": "token"}
    assert spec["volumes"][1] == {"name": "moorage-token", "projected": {"sources": [{"serviceAccountToken": token}]}}
    assert main["volumeMounts"][1] == {"name": "moorage-token", "mountPath": "/var/run/moorage", "readOnly": True}
    assert spec["readinessGates"] == [{"conditionType": "moorage.dev/serving"}]
    assert logs == container("logs")


def test_an_accelerator_pod_gets_its_defaults_too_and_the_copier_gets_no_device():
    manifest = member({"gpus": 1, "cpu": 2}, initContainers=[container("fetch")], annotations={PYTHON: "/venv/python"})
    stored = admitted(manifest, configured("NVIDIA", overwrite_env=True), LAUNCHING)
    assert (limits_of(stored, 1), env_of(stored, 1)) == ({"cpu": 2}, [("NVIDIA_VISIBLE_DEVICES", "none")])
    assert limits_of(stored, 3) == {GPU: 1, GPU_CORES: 100, "cpu": 2}
    assert stored["spec"]["containers"][1]["command"][0] == "/venv/python"


@pytest.mark.parametrize(
    ("spec", "expected"),
    [({}, "hami-scheduler"), ({"schedulerName": "volcano"}, "volcano"), ({"nodeName": "n"}, "default-scheduler")],
)
def test_a_pod_with_no_accelerator_is_handed_over_unless_it_is_spoken_for(spec, expected):
    stored = admitted(member(**spec), options=LAUNCHING)["spec"]
    assert (stored["schedulerName"], stored["containers"][1]["command"][2]) == (expected, ARCHIVE)


@pytest.mark.parametrize(
    "command",
    [
        ["/bin/moorage", "launch", "--"],
        ["python", "-m", "moorage.launch", "--"],
        ["sh", "-c", ". /etc/profile && exec moorage launch -- serve"],
    ],
)
def test_a_command_that_is_the_launcher_gets_no_second_one(command):
    spec = admitted(member({"command": command}), options=LAUNCHING)["spec"]
    assert (spec["containers"][1]["command"], "initContainers" in spec) == (command, False)
    assert [volume["name"] for volume in spec["volumes"]] == ["moorage-token"]


def test_injection_leaves_its_argument_alone():
    manifest = as_sent(member())
    original = copy.deepcopy(manifest)
    assert inject(manifest, LAUNCHER) != manifest == original


DENIALS = {
    "no instance": (member(labels={}), "Add the label moorage.dev/instance"),
    "no such container": (member(annotations={LAUNCH: "true"}), "Name one of: logs, main."),
    "no command": (member({"command": []}), "Write the entrypoint"),
    "a taken volume name": (member(volumes=[{"name": "moorage-token", "secret": {}}]), "Rename that volume"),
    "a taken container name": (member(initContainers=[container("moorage-launcher")]), "Rename that container"),
    "a taken path": (member({"volumeMounts": [{"name": "v", "mountPath": "/var/run/moorage/"}]}), "elsewhere"),
}


@pytest.mark.parametrize(("manifest", "cure"), DENIALS.values(), ids=list(DENIALS))
def test_a_denial_names_the_cure(manifest, cure):
    assert cure in denial(manifest, options=LAUNCHING)


def test_a_webhook_with_no_launcher_denies_the_pod_that_asks_for_one():
    assert "--launcher-image and --assembler-url" in denial(member())
