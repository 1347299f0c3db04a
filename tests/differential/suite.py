"""The tests of both the quick and the full run. Each names its `seeds`, and all those are judged in one trial."""

import re

import pytest

from tests.differential.families import REFUSALS, generate, seeds
from tests.differential.pod_rules import only_a_nominee_repels, only_a_nominees_domain_bars
from tests.differential.trial import judge

_ENOUGH_TO_DIFFER = 40  # Among so many cases with nominees, some show each deliberate difference.


def agreement_tests(*, cases_per_family, least_of_each_verdict):
    """A test class. Only the cases of the selected tests are stored, so that `-k` saves time."""
    families = {family: seeds(family, cases_per_family) for family in (*REFUSALS, "preferences")}
    families["mixtures"] = seeds("mixtures", 5 * cases_per_family)  # Few pods pass several rules at once.
    overlooked = [
        seed
        for seed in seeds("nominated_company", max(cases_per_family, _ENOUGH_TO_DIFFER))
        if only_a_nominee_repels(case := generate(seed)) or only_a_nominees_domain_bars(case)
    ]

    def over(groups):
        return pytest.mark.parametrize("seeds", groups.values(), ids=list(groups))

    class Agreement:
        @pytest.fixture(scope="class")
        @classmethod
        def verdicts(cls, request):
            selected = (item for item in request.session.items if item.cls is cls)
            cases = {seed: generate(seed) for item in selected for seed in item.callspec.params["seeds"]}
            heard = judge(list(cases.values()))
            return {seed: heard[case.name] for seed, case in cases.items()}

        @over({seed: [seed] for family in families.values() for seed in family if seed not in overlooked})
        def test_moorage_gives_the_verdict_of_kube_scheduler(self, verdicts, seeds):
            (seed,) = seeds
            ours, theirs = verdicts[seed].moorage, verdicts[seed].kubernetes
            if theirs.fits is None or ours.fits != theirs.fits:
                pytest.fail(f"{generate(seed)}\nSeed: {seed}\nkube-scheduler: {theirs}\nMoorage: {ours}", pytrace=False)

        @pytest.mark.parametrize(
            ("seeds", "refusal"), [(families[f], r) for f, r in REFUSALS.items()], ids=list(REFUSALS)
        )
        def test_kube_scheduler_both_admits_and_refuses_by_the_rule(self, verdicts, seeds, refusal):
            heard = [verdicts[seed].kubernetes for seed in seeds]
            admitted = sum(verdict.fits is True for verdict in heard)
            refused = sum(verdict.fits is False and bool(re.search(refusal, verdict.message)) for verdict in heard)
            assert min(admitted, refused) >= least_of_each_verdict, heard

        @over({"preferences": families["preferences"]})
        def test_kube_scheduler_never_refuses_for_a_preference(self, verdicts, seeds):
            assert [seed for seed in seeds if not verdicts[seed].kubernetes.fits] == []

        @over({seed: [seed] for seed in overlooked})
        def test_only_moorage_heeds_a_nominee_that_alone_bars_the_pod(self, verdicts, seeds):
            heard = verdicts[seeds[0]]
            assert (heard.kubernetes.fits, heard.moorage.fits) == (True, False), heard
            assert "anti-affinity" in heard.moorage.message

        @over({"resource_claims": seeds("resource_claims", 1)})
        def test_only_moorage_refuses_a_resource_claim_and_it_points_to_the_extender(self, verdicts, seeds):
            heard = verdicts[seeds[0]]
            assert (heard.kubernetes.fits, heard.moorage.fits) == (True, False), heard
            assert "extender" in heard.moorage.message

    return Agreement
