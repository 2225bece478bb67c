"""A config file gives a config or one error, whatever it holds."""

import copy
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jctr.api.config_files import load_config, parse_overrides
from jctr.errors import Error
from jctr.hugectr import parsing
from tests.data.helpers import refusal
from tests.hugectr.configs import small

LEAST = {"features": {"label": "y"}}
START = "features: {label: y}\n"
TOO_DEEP, TOO_MANY = "nested more than 32 levels", "more than 500,000 keys and values"


@pytest.fixture
def write(tmp_path):
    def write_file(name, text):
        (path := tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write_file


def doubling(first, step):
    """Forty lines, each of which uses the one before it twice."""
    steps = (f"a{n + 1}: &a{n + 1} {step.replace('*', f'*a{n}')}" for n in range(40))
    return "\n".join([f"a0: &a0 {first}", *steps])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (doubling("[x]", "[*, *]"), TOO_MANY),
        (doubling("{x: 1}", "{<<: [*, *]}"), TOO_MANY),
        ("model: &a {name: dcn, x: *a}", TOO_MANY),
        ("model: " + "[" * 100, TOO_DEEP),
        ("model: " + "[" * 100_000, " nest"),  # libyaml may meet a limit of its own first
        ("a: &a " + "[" * 20 + "]" * 20 + "\nb: " + "[" * 20 + "*a" + "]" * 20, TOO_DEEP),
        ("#" * (4 << 20), "larger than 4 MiB"),
        ("train: !!bool maybe", "line 2: the tag"),
        ("model: !!python/name:os.getcwd", "line 2: the tag"),
        ("train:\n\tseed: 1", "line 3: found character that cannot start any token, in '\\tseed"),
        ("? [a]\n: 1", "line 2: found unhashable key"),
    ],
    ids=lambda value: value[:20],
)
def test_yaml_that_is_refused(write, text, problem):
    message = refusal(load_config, path := write("a.yaml", START + text))
    assert message.startswith(str(path))
    assert problem in message


@pytest.mark.parametrize("load", [load_config, parsing.load])
@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[" * 100_000, TOO_DEEP),
        ('{"a":' * 33 + "1" + "}" * 33, TOO_DEEP),
        ('{"a": [' + "0," * 500_000 + "0]}", TOO_MANY),
        (" " * (4 << 20) + "{}", "larger than 4 MiB"),
        ('{"a": 1, "b": {}, "a": 2}', "'a' is given twice"),
        ('{\n// the solver\n"a": 1}', "line 2: Expecting property name"),
        (b'{"a": "caf\xe9"}', "Save it as JSON in UTF-8"),
    ],
    ids=lambda value: value[:20],
)
def test_json_that_is_refused(write, load, text, problem):
    message = refusal(load, path := write("a.json", text))
    assert message.startswith(str(path))
    assert problem in message


def test_aliases_and_nesting_within_the_limits(write):
    text = """
    features: {label: !!str 1, categorical: [&a {name: a, dim: 4}, {<<: *a, name: b}]}
    optimizer: {learning_rate: !!float 1e-2}
    model: {name: "own:Model", x: %s}
    """
    config = load_config(write("a.yaml", text % ("[" * 30 + "1" + "]" * 30)))
    assert [(c.name, c.dim) for c in config.features.categorical] == [("a", 4), ("b", 4)]
    assert (config.features.label.name, config.optimizer.learning_rate) == ("1", 0.01)
    assert TOO_DEEP in refusal(load_config, write("a.yaml", text % ("[" * 31 + "]" * 31)))


@pytest.mark.parametrize(("load", "tree"), [(load_config, LEAST), (parsing.load, small())])
def test_dicts_and_overrides_have_the_same_limits(load, tree):
    endless = []
    endless.append(endless)
    assert TOO_DEEP in refusal(load, tree | {"optimizer": endless})
    assert TOO_DEEP in refusal(load, tree, {"optimizer.x": endless})
    assert TOO_DEEP in refusal(load, tree, {"optimizer" + ".x" * 5000: 1})


def test_a_hugectr_config_of_too_many_columns():
    message = refusal(parsing.load, small(), {"layers.0.dense.dense_dim": 10_000})
    assert "the limit is 10,000" in message


PIECES = [*"[]{},'\"\n\t\0#|", ": ", "- ", "? ", "  ", "&a ", "*a", "<<", "1", "1_", "1e999", "~"]
PIECES += ["!!float ", "!!str ", "---\n", "train", "model", "seed", "\udcff", "\ufeff"]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_text_gives_a_config_or_an_error(write, text):
    path = write("a.yaml", f"{START}{text}".encode(errors="surrogateescape"))
    try:
        assert load_config(path).features.label.name == "y"
    except Error as error:
        assert str(error).startswith(str(path))
    assert list(parse_overrides([f"train.seed={text}"])) == ["train.seed"]


@pytest.mark.parametrize("name", ["2026.10", "2026_12_29", "20261229", "1e3"])
def test_a_folder_that_looks_like_a_number_keeps_its_name(name):
    assert load_config(LEAST, parse_overrides([f"output={name}"])).output == name


def test_a_config_is_found_under_a_tilde(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = write("job.yaml", START)
    assert load_config("~/job.yaml") == load_config(path)


def test_digits_are_grouped_in_threes_and_a_file_must_quote_a_decimal_path(write):
    assert parse_overrides(["train.steps=1_000_000"]) == {"train.steps": 10**6}
    assert "in quotes" in refusal(load_config, write("a.yaml", START + "output: 2026.10"))


def keys_of(tree, prefix=""):
    for key, child in tree.items():
        yield prefix + key
        yield from keys_of(child, f"{prefix}{key}.") if isinstance(child, dict) else ()


values = st.recursive(
    st.sampled_from([None, 0, -1, 0.5, 2**70, float("nan"), True, "", "adam", "a:b"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", 1]), inner)
    ),
    max_leaves=3,
)


@settings(max_examples=300)
@given(st.sampled_from(list(keys_of(load_config(LEAST).model_dump()))), values)
def test_any_value_anywhere_gives_a_config_that_can_be_stored_or_an_error(key, value):
    try:
        config = load_config(LEAST, {key: value})
    except Error:
        return
    stored = json.loads(config.model_dump_json())
    assert json.loads(load_config(stored).model_dump_json()) == stored


def test_an_override_reaches_an_item_of_a_list_and_leaves_the_source_alone():
    columns = "site", {"name": "user", "min_count": 3}, "ad"
    tree = {"features": {"label": "y", "categorical": columns}, "model": {"hidden": [8, 4]}}
    before = copy.deepcopy(tree)
    changes = "features.categorical.user.dim=2 features.categorical.site.rows=5 model.hidden[-1]=1"
    config = load_config(tree, parse_overrides(changes.split()))
    overridden = [column.overrides for column in config.features.categorical]
    assert overridden == [{"rows": 5}, {"min_count": 3, "dim": 2}, {}]
    assert (config.model.hidden, tree) == ([8, 1], before)
    assert "Did you mean 'user'" in refusal(load_config, tree, {"features.categorical.usr.dim": 2})
