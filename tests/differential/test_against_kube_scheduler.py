"""The first few cases of each family. e2e/test_differential.py has the rest."""

from tests.differential.suite import agreement_tests

TestAgreement = agreement_tests(cases_per_family=6, least_of_each_verdict=1)
