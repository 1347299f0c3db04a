"""Moorage and the real kube-scheduler agree on which pods fit. Unlike its neighbours, this needs no root."""

from tests.differential.suite import agreement_tests

TestAgreement = agreement_tests(cases_per_family=30, least_of_each_verdict=6)
