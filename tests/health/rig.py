"""A node's health on virtual time, with the agent's part played by the test."""

import msgspec
from msgspec.structs import replace

from moorage.health.node import HealthState, NodeHealth
from moorage.health.policy import BUILT_IN, Resets
from moorage.model.health import Change, Checkup, Order, Orders, Phase, Scope, Signal

RESETTING = replace(BUILT_IN, reset=Resets(enabled=True, idle_seconds=10, attempts=2, refill_seconds=3600))
GROUPS = {"a": "ring", "b": "ring", "c": "", "d": ""}


class Rig:
    def __init__(self, policy=RESETTING):
        self.policy, self.now, self.boot, self.orders = policy, 1000.0, "first", 0
        self.busy, self.processes = set(), {}
        self.listed = {device: set() for device in GROUPS}
        self.health = NodeHealth(None, policy, self.boot, self.now)
        self.health.set_devices(GROUPS, (), self.now)

    def restart(self, boot=None):
        self.boot = boot or self.boot
        state = msgspec.json.decode(msgspec.json.encode(self.health.state()), type=HealthState)
        self.health = NodeHealth(state, self.policy, self.boot, self.now)
        self.health.set_devices(GROUPS, (), self.now)

    def signal(self, device, code, change=Change.ONCE, **more):
        self.health.signal(Signal(device=device, code=code, change=change, **more), self.now)

    def order(self, device, action):
        self.orders += 1
        orders = Orders(once=(Order(number=self.orders, device=device, action=action),))
        self.health.set_orders(orders, self.now)
        return orders

    def look(self):
        checkups = [
            Checkup(
                device=device,
                standing={Scope.CHIP: tuple(Signal(device=device, code=code) for code in sorted(codes))},
                processes=self.processes.get(device, ()),
            )
            for device, codes in self.listed.items()
        ]
        self.health.checkup(checkups, self.now)

    def run(self, seconds, permits=True):
        """Stops at the first reset, and returns it."""
        for _ in range(seconds):
            self.now += 1
            self.look()
            if reset := self.health.advance(self.now, self.busy, self.request if permits else ""):
                return reset
        return None

    def end_reset(self, error=""):
        self.now += 1
        self.health.reset_ended(error, self.now)
        self.look()

    @property
    def request(self):
        return self.health.report().reset_request

    def phase(self, device):
        report = self.health.report().devices.get(device)
        return report.phase if report else Phase.IN_SERVICE

    def answers(self, device):
        verdict = self.health.verdict(device)
        return verdict.usable, verdict.schedulable, verdict.resettable
