import pytest

from bot.core.roots.selection import select_roots
from bot.core.roots.state_identity import StateOwner, has_unidentified_state, list_possible_owners
from tests.support.builders.tree_builder import build_backend, build_s3_backend, discover_layout

AZURE_SETTINGS = 'storage_account_name = "{}"\ncontainer_name = "c"\nkey = "k"'


def discover_state(kind, settings):
    return discover_layout({"a/x.tf": build_backend(kind, settings)}).roots["a"].state


def select_new_root(before_files, after_files):
    """Return the affected root `sandbox`."""
    return select_roots(discover_layout(before_files), discover_layout(after_files), after_files).roots["sandbox"]


@pytest.mark.parametrize(
    ("kind", "template", "spellings"),
    [
        (
            "http",
            'address = "http://{}:8080/s"',
            ["127.0.0.1", "localhost", "LOCALHOST.", "127.1", "2130706433", "0x7f.0.0.1", "[::1]"],
        ),
        ("http", 'address = "https://h{}"', ["/a/prod", "//a//prod/", "/a/./x/../prod", "/a/%70rod", ".:443/a/prod#x"]),
        ("http", 'address = "https://h/{}"', ["a%2Fb", "a%2fb"]),
        ("s3", 'bucket = "b"\nkey = "k"\nendpoint = "{}"', ["https://m", "M.", "https://m:443/"]),
        ("gcs", 'bucket = "b"\nprefix = "{}"', ["a/b", "/a//b/", "./a/x/../b"]),
        ("azurerm", AZURE_SETTINGS, ["account", "Account"]),
        ("remote", 'organization = "{0}"\nworkspaces = {{ name = "{0}" }}', ["prod", "PROD"]),
        ("pg", 'conn_str = "{}"', ["postgres://localhost/d", "host=127.0.0.1 port=5432 dbname=d"]),
        ("consul", 'address = "h"\npath = "{}"', ["p", "/p"]),
        ("local", 'path = "{}"', ["/srv/a", "//srv/./a"]),
    ],
)
def test_equivalent_spellings_have_one_address(kind, template, spellings):
    (address,) = {discover_state(kind, template.format(spelling)) for spelling in spellings}
    assert address


def test_escaped_slash_is_not_a_separator():
    assert discover_state("http", 'address = "https://h/a%2Fb"') != discover_state("http", 'address = "https://h/a/b"')


@pytest.mark.parametrize(
    ("kind", "settings", "similar_settings"),
    [
        ("http", 'address = "https://h/prod"', 'address = "http://alias:8080/PROD?unused=1"'),
        ("s3", 'bucket = "b"\nkey = "a/prod"', 'bucket = "b"\nkey = "a//prod"\nendpoint = "proxy"'),
        ("pg", 'conn_str = "postgres://h/d"', 'conn_str = "postgres://10.0.0.1/d"'),
    ],
)
def test_new_root_with_a_similar_address_takes_the_rules_once(kind, settings, similar_settings):
    before_files = {"prod/x.tf": build_backend(kind, settings), "dev/x.tf": build_s3_backend("dev")}
    after_files = before_files | {"sandbox/x.tf": build_backend(kind, similar_settings)}
    root = select_new_root(before_files, after_files)
    assert (root.labels, root.has_new_state) == (("sandbox", "prod"), True)
    root = select_new_root(after_files, after_files)
    assert (root.labels, root.has_new_state) == (("sandbox",), False)


def test_backend_without_an_address_is_identified_by_its_settings():
    prod_code, dev_code = (build_backend("kubernetes", f'secret_suffix = "{name}"') for name in ("prod", "dev"))
    before_files = {"prod/x.tf": prod_code, "sandbox/x.tf": dev_code}
    root = select_new_root(before_files, {"sandbox/x.tf": prod_code})
    assert (root.labels, root.has_new_state) == (("sandbox", "prod"), True)
    assert not select_new_root(before_files, before_files | {"sandbox/x.tf": f"{dev_code}# x"}).has_new_state


def test_moved_root_has_no_new_state():
    assert not select_new_root({"a/x.tf": build_s3_backend("k")}, {"sandbox/x.tf": build_s3_backend("k")}).has_new_state


def test_later_change_inherits_a_new_state_that_has_not_passed_its_gate():
    files = {"sandbox/x.tf": build_s3_backend("k")}
    assert select_new_root(files, files).inherit_aliases(select_new_root({}, files)).has_new_state


@pytest.mark.parametrize(
    ("owner", "expected"),
    [
        (StateOwner("prod", "prod", "s3://b/prod", "other-lineage"), True),
        (StateOwner("sandbox", "sandbox", "s3://b/old", "other-lineage"), True),
        (StateOwner("prod", "prod", "s3://b/prod", "lineage"), False),
        (StateOwner("sandbox", "sandbox", "s3://b/k", None), False),
    ],
)
def test_state_is_unidentified_until_its_lineage_or_address_is_stored(owner, expected):
    root = select_new_root({}, {"sandbox/x.tf": build_s3_backend("k")})
    assert has_unidentified_state(root, "lineage", {owner.name: owner}) is expected


def test_roots_without_a_stored_lineage_are_possible_owners():
    layout = discover_layout({f"{name}/x.tf": build_s3_backend(name) for name in "abc"})
    owners = {"a": StateOwner("a", "a", "s3://b/a", "lineage"), "b": StateOwner("b", "b", "s3://b/b", None)}
    assert list_possible_owners(layout, owners) == [("b", "b"), ("c", "c")]
