"""What the scheduler counts. docs/scheduler.md lists the series."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from moorage.scheduler.metrics.queue_gauges import QueueGauges


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.decisions = Counter("moorage_decisions", "Attempts to find a pod a node.", registry=registry)
        self.bound = Counter("moorage_binds", "Bindings that the API server accepted.", registry=registry)
        self.bind_errors = Counter("moorage_bind_errors", "Binds whose first attempt failed.", registry=registry)
        self.bind_seconds = Histogram("moorage_bind_seconds", "Time to the answer to a Binding.", registry=registry)
        self.conditions = Counter("moorage_condition_writes", "Reasons written to waiting pods.", registry=registry)
        self.evictions = Counter("moorage_evictions", "Pods evicted from failed or drained devices.", registry=registry)
        self.eviction_refusals = Counter("moorage_eviction_refusals", "Attempts that failed.", registry=registry)
        self.reset_permits = Counter("moorage_reset_permits", "Resets that were allowed.", registry=registry)
        self.preemptions = Counter("moorage_preemptions", "Sets of victims that were evicted.", registry=registry)
        self.preempted = Counter("moorage_preempted_pods", "Pods evicted for more urgent work.", registry=registry)
        self.preemption_refusals = Counter("moorage_preemption_refusals", "Sets that were refused.", registry=registry)
        self.moves = Counter("moorage_defrag_moves", "Pods evicted to be moved.", registry=registry)
        self.defrag_plans = Counter("moorage_defrag_plans", "Plans that have ended.", ["phase"], registry=registry)
        self.queues = QueueGauges()
        registry.register(self.queues)
