"""Calls a simulated scheduler's extender as kube-scheduler would."""

import json

import msgspec

from moorage.dialects.extender import BindCall, read_filter
from moorage.kube.resources import EVENTS, PODS
from tests.support.manifests import pod


def foreign(name, *ask, **fields):
    return pod(name, *ask, schedulerName="hami-scheduler", **fields)


async def ask_filter(world, replica, name, *names, **body):
    call = read_filter(
        json.dumps({"Pod": body.get("Pod") or world.api.get(PODS, name), "NodeNames": names or None} | body).encode()
    )
    return json.loads(msgspec.json.encode(await replica.scheduler.extender().filter(call)))


async def ask_bind(world, replica, name, node):
    uid = world.api.get(PODS, name)["metadata"]["uid"]
    return await replica.scheduler.extender().bind(BindCall("default", name, uid, node))


def events(world):
    return [(event["type"], event["reason"], event["message"]) for event in world.api.all(EVENTS)]
