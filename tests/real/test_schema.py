"""`politeproxy schema` agrees with the parser, as a real validator reads it."""

import json
import re
import subprocess

import pytest
import tomllib
from jsonschema import Draft7Validator
from lab import BINARY, ROOT

POOL = "[defaults]\npool = 'direct'\n[[pools]]\nproxies = ['127.0.0.1:1']\n"
# What each table needs before the parser looks for unknown keys in it.
NEEDS = {"pools": "name = 'a'\n"}


@pytest.fixture(scope="module")
def schema():
    return json.loads(subprocess.run([BINARY, "schema"], env={}, capture_output=True, check=True).stdout)


def check(lab, text):
    command = [BINARY, "check", "--config", lab.write("settings.toml", text), "--state-dir", lab.folder]
    return subprocess.run(command, env={}, capture_output=True, text=True, check=False)


def faults(schema, text):
    return [error.message for error in Draft7Validator(schema).iter_errors(tomllib.loads(text))]


def tables(schema):
    """Each table's schema, by the lines that begin it in a file."""
    found = {"": schema}
    for name, inner in schema["properties"].items():
        if "properties" in inner:
            found[f"[{name}]\n"] = inner
        elif inner.get("type") == "array":
            found[f"[[{name}]]\n{NEEDS.get(name, '')}"] = inner["items"]
    return found


def test_it_is_a_valid_schema_with_a_shape_and_a_description_for_each_key(schema):
    Draft7Validator.check_schema(schema)
    for table in tables(schema).values():
        assert table["additionalProperties"] is False
        for key, value in table["properties"].items():
            assert value.keys() & {"type", "enum", "anyOf"}, key
            assert "properties" in value.get("items", value) or value["description"], key
    assert "Where scrapers connect" in schema["properties"]["listen"]["description"]


def test_it_is_printed_whatever_is_wrong_with_the_settings(schema):
    command = [BINARY, "schema", "--config", "absent.toml", "--set", "nonsense"]
    done = subprocess.run(command, env={"POLITEPROXY_LISTEN": "nowhere"}, capture_output=True, check=True)
    assert json.loads(done.stdout) == schema


def test_the_example_and_the_manuals_settings_are_valid(schema):
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    blocks = [block for page in pages for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)]
    assert len(blocks) > 10
    example = (ROOT / "config/politeproxy.toml").read_text()
    for text in [example, *blocks]:
        assert faults(schema, text) == [], text


@pytest.mark.parametrize(
    "text",
    [
        "cache_size = 1000\nclient_timeout = 1.5\nupstream = '127.0.0.1:1'",
        "[defaults]\ncache = 0\nmax_rate = 0.2\nconnect_timeout = 5\nmax_bandwidth = '2MB/s'\nquota = '9/day'",
        "[defaults]\npurpose = ['search']\nblock_statuses = [418]\nretry_methods = ['GET']\nblock_text = 'Halt'",
        "[access]\nusers = { crawler = 'secret' }\nallow_clients = ['127.0.0.0/8']",
        "[access]\nusers = 'crawler:secret'",
        "[identity]",
        f"{POOL}name = 'a'\nerror_statuses = [590]\nerror_headers = ['X-Error']\nscheme = 'socks5h'",
    ],
)
def test_both_take_each_form_of_a_value(lab, schema, text):
    assert faults(schema, text) == []
    assert check(lab, text).returncode == 0


@pytest.mark.parametrize(
    "text",
    [
        "lisen = '127.0.0.1:1'",
        "[[hosts]]\nmatch = '*'\nmax_rat = 1",
        "[defaults]\nrobots = 'sometimes'",
        "[defaults]\npurpose = ['search', 'fun']",
        "[log]\nformat = 'xml'",
        f"{POOL}name = 'a'\nselection = 'best'",
        "hooks = 'maybe'",
        "[defaults]\nmax_queue = 2.5",
        "[defaults]\nmax_queue = 0",
        "[defaults]\nmax_rate = [1]",
        "[access]\nusers = { crawler = 1 }",
        "[hosts]\nmatch = '*'",
        "[[hosts]]\nmax_rate = 1",
        POOL,
        "[identity]\ndirectory = 'https://bot.example'",
    ],
)
def test_both_refuse_a_wrong_key_choice_or_type_and_a_missing_key(lab, schema, text):
    assert len(faults(schema, text)) == 1
    assert check(lab, text).returncode == 2


def test_each_table_has_the_keys_that_the_parser_allows(lab, schema):
    found = tables(schema)
    assert {"[defaults]\n", "[[hosts]]\n", "[fleet]\n"} < found.keys()
    for head, table in found.items():
        allowed = check(lab, f"{head}nonsense = 1").stderr.split("allowed here: ")[1]
        assert set(allowed.strip().split(", ")) == table["properties"].keys(), head


def test_each_host_key_has_a_default_that_both_take(lab, schema):
    keys = schema["properties"]["defaults"]["properties"]
    assert keys["max_rate"]["default"] == 10
    text = "[defaults]\n" + "".join(f"{key} = {json.dumps(value['default'])}\n" for key, value in keys.items())
    assert faults(schema, text) == []
    assert check(lab, text).returncode == 0
