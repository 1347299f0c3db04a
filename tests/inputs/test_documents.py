import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.inputs import yaml_text
from moorage.inputs.json_text import DEEPEST, is_too_deep, parse_json, pruned
from moorage.inputs.yaml_text import LONGEST_INTEGER, MOST_CHARACTERS, parse_yaml
from moorage.model.errors import LONGEST_ERROR, InvalidInput

TEXTS = st.text('[]{}"\\a\u00e9\U0001f600', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS, lambda v: st.lists(v) | st.dictionaries(TEXTS, v), max_leaves=6
)


def nested(levels, inside="1"):
    return "[" * levels + inside + "]" * levels


def one_yaml(text):
    [document] = parse_yaml(text)
    return document


def depth(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inner is None else 1 + max(map(depth, inner), default=0)


@pytest.mark.parametrize("parse", [parse_json, one_yaml])
def test_nesting_is_read_up_to_the_limit_and_refused_past_it(parse):
    assert depth(parse(nested(DEEPEST))) == DEEPEST
    with pytest.raises(InvalidInput, match="limit of 100 levels"):
        parse(nested(DEEPEST + 1))


@pytest.mark.parametrize("parse", [parse_json, one_yaml])
def test_a_pair_of_escapes_is_one_character_and_half_of_one_is_refused(parse):
    assert parse('"\\ud83d\\ude00"') == "\U0001f600"
    with pytest.raises(InvalidInput, match="stands for no character"):
        parse('"\\ud83d"')


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(VALUES, st.integers(DEEPEST - 3, DEEPEST + 1))
def test_brackets_and_quotes_in_strings_never_count_as_nesting(value, levels):
    text = nested(levels, json.dumps(value)).encode()
    assert is_too_deep(text) == (levels + depth(value) > DEEPEST)
    assert depth(json.loads(pruned(text))) == min(levels + depth(value), DEEPEST)
    assert one_yaml(json.dumps(value)) == one_yaml(yaml.safe_dump(value)) == value


def test_pruning_keeps_what_follows_a_deep_value():
    assert parse_json(f'{{"deep": {nested(20_000)}, "next": 2}}', prune=True)["next"] == 2


def test_an_alias_counts_as_deep_as_what_it_stands_for():
    anchored = f"- &a {nested(50)}\n- &b [*a]\n- "
    assert depth(one_yaml(anchored + nested(48, "*b"))) == DEEPEST
    with pytest.raises(InvalidInput, match="line 3: it is nested more deeply"):
        one_yaml(anchored + nested(49, "*b"))


def test_an_alias_counts_as_many_values_as_it_stands_for():
    def document(values):
        rows, rest = divmod(values - 1, 500)
        return f"[&a [{'1,' * 499}], {'*a,' * (rows - 1)} {'1,' * rest}]"

    assert one_yaml(document(yaml_text.MOST_VALUES))[1] == [1] * 499
    with pytest.raises(InvalidInput, match="limit of 250,000 values"):
        one_yaml(document(yaml_text.MOST_VALUES + 1))


def test_an_alias_counts_as_long_as_the_text_that_it_stands_for():
    most = f"[&a {'x' * 2**14}, {'*a,' * (MOST_CHARACTERS // 2**14 - 1)}"
    assert sum(map(len, one_yaml(f"{most}]"))) == MOST_CHARACTERS
    with pytest.raises(InvalidInput, match="16,777,216 characters"):
        one_yaml(f"{most} x]")


def test_an_integer_is_read_up_to_the_limit_and_refused_past_it():
    assert one_yaml("9" * LONGEST_INTEGER) == 10**LONGEST_INTEGER - 1
    with pytest.raises(InvalidInput, match="longer than the limit of 100 characters"):
        one_yaml("9" * (LONGEST_INTEGER + 1))


def test_merge_keys_still_work():
    assert one_yaml("a: &a {x: 1}\nb: {<<: *a, y: 2}")["b"] == {"x": 1, "y": 2}


BAD_YAML = {
    "an alias of itself": ("&a [*a]", "inside its own anchor"),
    "an empty number": ("a: 1\nb: !!int ''", "line 2: a value is not a valid int"),
    "a word for a truth": ("!!bool maybe", "not a valid bool"),
    "a thirteenth month": ("2026-13-01", "not a valid timestamp"),
    "a word for a time": ("!!timestamp soon", "not a valid timestamp"),
    "an escape beyond Unicode": ('"\\UFFFFFFFF"', "too large"),
}


@pytest.mark.parametrize(("text", "cause"), BAD_YAML.values(), ids=list(BAD_YAML))
def test_what_pyyaml_stumbles_on_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        one_yaml(text)


def test_an_error_that_quotes_a_long_input_keeps_its_cause_and_its_cure():
    assert str(InvalidInput("x" * LONGEST_ERROR)) == "x" * LONGEST_ERROR
    message = str(InvalidInput(f"size is {'x' * LONGEST_ERROR}. Use a number."))
    assert (message[:9], message[-16:], len(message) <= LONGEST_ERROR) == ("size is x", "x. Use a number.", True)
