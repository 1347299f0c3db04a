import pytest

from moorage.dialects.quantity import amount
from moorage.model.errors import InvalidInput


@pytest.mark.parametrize(
    ("resource", "text", "expected"),
    [
        ("cpu", "250m", 250),
        ("cpu", "1.5", 1500),
        ("cpu", 2, 2000),
        ("cpu", "100n", 1),
        ("memory", "1Gi", 2**30),
        ("memory", "1.5Ki", 1536),
        ("memory", "3k", 3000),
        ("memory", "12e3", 12_000),
        ("memory", "1E", 10**18),
        ("memory", "9007199254740993", 2**53 + 1),
    ],
)
def test_amounts_are_exact_and_rounded_up(resource, text, expected):
    assert amount(resource, text) == expected


@pytest.mark.parametrize(
    "text", ["", "lots", "1 Gi", "1gi", "1K", "-1", "1e99999", "\N{ARABIC-INDIC DIGIT THREE}", "nan"]
)
def test_anything_else_names_the_resource(text):
    with pytest.raises(InvalidInput, match="memory"):
        amount("memory", text)
