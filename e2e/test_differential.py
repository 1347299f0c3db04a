"""Moorage and the real kube-scheduler agree on which pods fit. Unlike its neighbours, this needs no root."""

from tests.differential.suite import agreement_tests

TestAgreement = agreement_tests(cases_per_family=40, least_of_each_verdict=10)
