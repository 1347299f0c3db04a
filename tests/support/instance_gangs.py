"""Instances and their pods, as the scheduler meets them."""

from moorage.dialects.instances.objects import status_body
from moorage.kube.resources import INSTANCES
from moorage.model.instances import InstanceStatus
from tests.support.gangs import IN_ONE_RACK
from tests.support.manifests import pod


def instance(name="i", pods=2, gpus=4, **spec):
    spec = {"model": "m", "role": "training", "pods": pods, "parallel": {"data": pods * gpus}} | spec
    return {"apiVersion": "moorage.dev/v1alpha1", "kind": "Instance", "metadata": {"name": name}, "spec": spec}


def saved(**fields):
    return status_body("", "", "", InstanceStatus(**fields))["status"]


def set_phase(world, phase, name="i"):
    world.edit(INSTANCES, name, "status", **saved(phase=phase))


def ranked(name, of="i", gpus=4, *, labels=None, annotations=None, **fields):
    labels = ({"moorage.dev/instance": of} if of else {}) | (labels or {})
    annotations = {"moorage.dev/topology": IN_ONE_RACK} | (annotations or {})
    return pod(name, gpus, labels=labels, annotations=annotations, **fields)
