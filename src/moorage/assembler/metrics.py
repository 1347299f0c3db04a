"""The assembler's Prometheus series."""

from prometheus_client import CollectorRegistry, Counter, Gauge


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.leader = self._gauge("leader", "1 while this replica leads and has caught up.")
        self.settings_valid = self._gauge("settings_valid", "0 while the settings file is refused.")
        self.instances = self._gauge("instances", "Instances in each phase.", "phase")
        self.requests = self._counter("requests", "Answers to launchers, by HTTP status.", "code")
        self.restarts = self._counter("restarts", "Generations that ended in a failure and were started again.")
        self.saves = self._counter("status_writes", "Writes of an Instance's status.", "outcome")
        self.reviews = self._counter("token_reviews", "Tokens that the API server was asked about.", "outcome")
        self.patches = self._counter("routing_patches", "Changes to pods' labels and readiness.")

    def _gauge(self, name: str, help: str, *labels: str) -> Gauge:
        return Gauge(f"moorage_assembler_{name}", help, labels, registry=self.registry)

    def _counter(self, name: str, help: str, *labels: str) -> Counter:
        return Counter(f"moorage_assembler_{name}", help, labels, registry=self.registry)
