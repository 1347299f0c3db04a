import random

from moorage.model.presence import PodSelector, Presence, Term
from moorage.model.rules import Operator, Requirement
from moorage.placement.terms import TermIndex

NAMESPACES = {"a": {"team": "ours"}, "b": {}}
TESTS = (
    Requirement("app", Operator.IN, ("x", "y")),
    Requirement("app", Operator.NOT_IN, ("x",)),
    Requirement("tier", Operator.EXISTS),
    Requirement("tier", Operator.IN, ("x",)),
)


def some_term(rng, key):
    labels = rng.choice([None, *(tuple(rng.sample(TESTS, count)) for count in (0, 1, 1, 2))])
    teams = rng.choice([None, None, (), (Requirement("team", Operator.EXISTS),)])
    return Term(key, PodSelector(labels, tuple(rng.choices("abc", k=rng.randint(0, 2))), teams))


def test_the_index_finds_what_trying_every_term_finds_as_terms_come_and_go():
    rng, index, present = random.Random(0), TermIndex(), []
    terms = [some_term(rng, f"key-{number}") for number in range(60)]
    for _ in range(500):
        if present and rng.random() < 0.45:
            index.count([present.pop(rng.randrange(len(present)))], -1)
        else:
            present.append(rng.choice(terms))
            index.count(present[-1:])
        labels = tuple((key, rng.choice("xyz")) for key in ("app", "tier") if rng.random() < 0.7)
        pod, in_doubt = Presence(rng.choice("abc"), labels), rng.random() < 0.5
        expected = {term.key for term in present if pod.is_in(term.pods, NAMESPACES, in_doubt=in_doubt)}
        assert index.keys_selecting(pod, NAMESPACES, in_doubt=in_doubt) == expected
