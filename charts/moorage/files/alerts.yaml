# Written by `python -m tests.chart.generated`.
# Prometheus alerting rules for Moorage. Name this file in rule_files; it is not a Kubernetes object.
groups:
  - name: moorage-health
    rules:
      - alert: MoorageDeviceNeedsPerson
        expr: moorage_device_phase{phase="NeedsPerson"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} will not heal by itself. See `moorage device list`."
      - alert: MoorageDeviceIsolated
        expr: moorage_device_fault{level=~"Isolate|Quarantine"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is out of service with {{ $labels.code }}."
      - alert: MoorageResetStuck
        expr: moorage_device_phase{phase=~"AwaitingPermit|Resetting|Checking"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} has been in {{ $labels.phase }} for 30 minutes."
      - alert: MoorageFrequentResets
        expr: sum by (instance) (increase(moorage_device_resets_total[6h])) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has reset devices more than 3 times in 6 hours."
      - alert: MoorageEvictionsBraked
        expr: moorage_brake_engaged{act="evict"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Pods are left on failed or drained devices. The scheduler's log names the limit.
      - alert: MoorageResetsBraked
        expr: moorage_brake_engaged{act="reset"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Resets have been waiting for 30 minutes. The scheduler's log names the limit.
      - alert: MoorageEvictionBlocked
        expr: moorage_evictions_blocked > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods cannot be evicted from their devices. See their EvictionBlocked events."
  - name: moorage-services
    rules:
      - alert: MoorageSchedulerHasNoLeader
        expr: absent(moorage_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No scheduler replica leads, so no pod is placed. Run `moorage doctor`.
      - alert: MoorageAssemblerHasNoLeader
        expr: max(moorage_assembler_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No assembler replica leads, so no instance starts or restarts. Run `moorage doctor`.
      - alert: MoorageDriverDown
        expr: moorage_driver_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The driver on {{ $labels.instance }} does not answer, so its devices take no new work."
