"""A pod's rank and role, from whichever index it has."""

from collections.abc import Sequence

from moorage.dialects import objects
from moorage.dialects.gangs import jobs, jobset, kueue, native, volcano
from moorage.dialects.gangs.claims import Claim
from moorage.dialects.gangs.values import marked, whole_number

_STATEFUL_SET_INDEX = "apps.kubernetes.io/pod-index"
_KUBEFLOW_TYPE = "training.kubeflow.org/replica-type"
_KUBEFLOW_INDEX = "training.kubeflow.org/replica-index"
_INDEXES = (jobs.COMPLETION_INDEX, _STATEFUL_SET_INDEX, kueue.POD_INDEX, volcano.TASK_INDEX, _KUBEFLOW_INDEX)


def read_rank_and_role(metadata: objects.Metadata, claims: Sequence[Claim]) -> tuple[int | None, str]:
    """The role tells apart pod templates that each count from 0. A rank in the whole gang needs none."""
    rank, role = _rank_and_template(metadata, claims)
    if any(claim.role_minimums for claim in claims):
        role = marked(metadata, volcano.TASK) or role
    return rank, role


def _rank_and_template(metadata: objects.Metadata, claims: Sequence[Claim]) -> tuple[int | None, str]:
    if (rank := native.read_rank(metadata)) is not None:
        return rank, ""
    for claim in claims:
        if claim.rank is not None:
            return claim.rank, claim.role
    for key in _INDEXES:
        if (rank := whole_number(marked(metadata, key))) is not None:
            return rank, "" if key == kueue.POD_INDEX else _template(metadata)
    return None, _template(metadata)


def _template(metadata: objects.Metadata) -> str:
    labels = metadata.labels
    if (job_index := whole_number(labels.get(jobset.JOB_INDEX))) is not None:
        return f"{labels.get(jobset.REPLICATED_JOB, '')}-{job_index:05}"  # Padded, since roles sort as text.
    return marked(metadata, volcano.TASK) or labels.get(_KUBEFLOW_TYPE, "").lower()
