"""An engine filled from manifests, for tests of single decisions."""

from moorage.dialects.pods import read_request
from moorage.model.requests import Policy
from moorage.placement.engine import Engine
from moorage.placement.reasons import explain
from moorage.placement.steps import finish
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import Listener
from tests.support.manifests import as_node, as_pod


def engine_with(*manifests, policy=Policy.PRICED):
    """From nodes and bound pods."""
    engine, listener = Engine(policy), Listener()
    listener.request_arrived = engine.observe
    cluster = Cluster(engine.ledger, ["moorage"], listener)
    for manifest in manifests:
        if "containers" in manifest["spec"]:
            cluster.apply_pod(as_pod(manifest))
        else:
            cluster.apply_node(as_node(manifest))
    return engine


def place(engine, manifest):
    request = read_request(as_pod(manifest))
    engine.observe(request)
    if booking := engine.choose(request):
        engine.book(manifest["metadata"]["name"], booking)
    return booking


def devices_of(booking):
    return {grant.container: [share.device for share in grant.shares] for grant in booking.grants}


def why(engine, manifest):
    return finish(explain(engine.ledger, read_request(as_pod(manifest))))
