import msgspec
import pytest

from moorage.dialects.instances.keys import INSTANCE, LAUNCH
from moorage.model.errors import InvalidInput
from moorage.sandbox.commands import commands_of
from moorage.sandbox.lifecycle import Pod

MAIN = {"name": "main", "command": ["run"]}


def commands(*containers, annotations=None, **spec):
    metadata = {"name": "p", "labels": {"team": "red", INSTANCE: "i"}, "annotations": annotations or {}}
    pod = msgspec.convert({"metadata": metadata, "spec": {"containers": list(containers), **spec}}, Pod)
    return commands_of(pod, address="127.1.2.3", host_address="127.0.0.1", given={"HOME": "/scratch", "PATH": "/bin"})


def field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def test_variables_come_from_values_fields_and_earlier_variables():
    env = [
        field("IP", "status.podIP"),
        field("TEAM", "metadata.labels['team']"),
        field("ABSENT", "metadata.annotations['team']"),
        {"name": "URL", "value": "http://$(IP)/$(LATER)"},
        {"name": "LATER", "value": "x"},
        {"name": "HOME", "value": "/mine"},
    ]
    assert commands(MAIN | {"env": env})["main"].environment == {
        "IP": "127.1.2.3",
        "TEAM": "red",
        "ABSENT": "",
        "URL": "http://127.1.2.3/$(LATER)",
        "LATER": "x",
        "HOME": "/mine",
        "PATH": "/bin",
    }


def test_arguments_are_expanded_once_and_only_from_the_pods_own_variables():
    env = [{"name": "A", "value": "a b"}, {"name": "B", "value": "$$(A)"}]
    args = ["$(A)", "$(B)", "$$(A)", "$A", "$(PATH)", "$(A"]
    argv = commands(MAIN | {"env": env, "args": args})["main"].argv
    assert argv == ("run", "a b", "$(A)", "$(A)", "$A", "$(PATH)", "$(A")


def test_only_the_named_container_is_wrapped_in_the_launcher():
    found = commands(MAIN, MAIN | {"name": "other"}, annotations={LAUNCH: "main"})
    assert [command.argv[-3:] for command in found.values()] == [("moorage.launch", "--", "run"), ("run",)]


def test_a_command_that_starts_the_launcher_itself_is_not_wrapped_again():
    argv = ("moorage", "launch", "--", "run")
    assert commands(MAIN | {"command": argv}, annotations={LAUNCH: "main"})["main"].argv == argv


REFUSED = {
    "has no command": ({"command": [], "args": ["x"]}, {}),
    "secretKeyRef of variable KEY": ({"env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"key": "k"}}}]}, {}),
    "envFrom": ({"envFrom": [{"configMapRef": {"name": "c"}}]}, {}),
    "volumeMounts": ({"volumeMounts": [{"mountPath": "/data"}]}, {}),
    "workingDir": ({"workingDir": "/app"}, {}),
    "NUL character": ({"args": ["a\0"]}, {}),
    "initContainers": ({}, {"initContainers": [MAIN]}),
    "launch is 'mian'": ({}, {"annotations": {LAUNCH: "mian"}}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_honoured_is_refused_by_name(cause):
    container, rest = REFUSED[cause]
    with pytest.raises(InvalidInput, match=cause):
        commands(MAIN | container, **rest)
