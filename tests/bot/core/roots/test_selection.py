import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.core.roots.selection import compute_inputs_hash, find_transitive_upstreams, select_roots
from tests.support.builders.tree_builder import (
    MemoryTree,
    build_backend,
    build_module_call,
    build_remote_state,
    build_s3_backend,
    discover_layout,
    format_diagnostics,
)

BASE_FILES = {
    "net/main.tf": build_s3_backend("net") + build_module_call("../mod"),
    "net/extra.tf": "# extra",
    "mod/main.tf": "",
    "app/main.tf": build_s3_backend("app") + build_remote_state('"net"'),
    "web/main.tf": build_s3_backend("web") + build_remote_state('"app"'),
    "solo/main.tf": build_s3_backend("solo"),
}


def select_after_edits(edits, base_files=BASE_FILES, old_config=None, new_config=None, requested_roots=()):
    """Return the selection after applying `edits` to `base_files`. An edit of None deletes the file."""
    files = {path: content for path, content in (base_files | edits).items() if content is not None}
    return select_roots(
        discover_layout(base_files, **(old_config or {})),
        discover_layout(files, **(new_config or {})),
        edits,
        requested_roots,
    )


def get_touched_flags(selection):
    return {name: affected_root.touched for name, affected_root in selection.roots.items()}


def test_changed_file_touches_readers_and_selects_downstream_roots():
    selection = select_after_edits({"mod/main.tf": "# x", "net/README.md": "x"})
    assert get_touched_flags(selection) == {"net": True, "app": False, "web": False}
    assert (selection.roots["net"].files, selection.unread_files) == (("mod/main.tf",), ("net/README.md",))
    assert get_touched_flags(select_after_edits({}, requested_roots=["app", "no such root"])) == {
        "app": False,
        "web": False,
    }


def test_moved_file_selects_both_roots():
    selection = select_after_edits({"net/extra.tf": None, "solo/extra.tf": "# extra"})
    assert [selection.roots[name].files for name in ("net", "solo")] == [("net/extra.tf",), ("solo/extra.tf",)]


@pytest.mark.parametrize("entry", [{"version": "1.9.0"}, {"depends_on": ["net"]}, {"depends_on": ["missing"]}])
def test_changed_definition_touches_a_root(entry):
    assert get_touched_flags(select_after_edits({}, new_config={"roots": [{"dir": "solo", **entry}]})) == {"solo": True}


def test_changed_supplied_output_touches_only_its_consumer():
    def build_config(**values):
        return {"outputs": {"ext": values}, "roots": [{"dir": "solo", "inputs": {"v": "ext.a"}}]}

    assert get_touched_flags(
        select_after_edits({}, old_config=build_config(a=1, b=1), new_config=build_config(a=2, b=1))
    ) == {"solo": True}
    assert (
        get_touched_flags(select_after_edits({}, old_config=build_config(a=1, b=1), new_config=build_config(a=1, b=2)))
        == {}
    )


def test_moved_or_renamed_root_is_not_deleted_and_keeps_its_old_labels():
    moved = select_after_edits({"solo/main.tf": None, "dev/solo/main.tf": build_s3_backend("solo")})
    assert (moved.deleted, moved.roots["dev/solo"].labels) == ({}, ("dev/solo", "solo"))
    renamed = select_after_edits({}, new_config={"roots": [{"dir": "solo", "name": "new"}]})
    assert (renamed.deleted, renamed.roots["new"].aliases) == ({}, (("new", "solo"), ("solo", "solo")))


def test_deleted_root_selects_its_dependents():
    selection = select_after_edits({"app/main.tf": None})
    assert (list(selection.deleted), get_touched_flags(selection), selection.unread_files) == (
        ["app"],
        {"web": False},
        (),
    )


def test_changed_state_address_marks_old_state_deleted():
    selection = select_after_edits({"solo/main.tf": build_s3_backend("elsewhere")})
    assert (selection.deleted["solo"].state, selection.roots["solo"].root.state) == ("s3://b/solo", "s3://b/elsewhere")


def test_root_inherits_labels_of_previous_state_owner():
    selection = select_after_edits({"solo/main.tf": build_s3_backend("web"), "web/main.tf": None})
    assert selection.roots["solo"].labels == ("solo", "web")
    assert list(selection.deleted) == ["solo"]


def test_replacing_checkout_state_deletes_no_root():
    assert not select_after_edits(
        {"a/x.tf": build_s3_backend("a")}, base_files={"a/x.tf": build_backend("local")}
    ).deleted


def test_newly_excluded_root_is_not_deleted():
    selection = select_after_edits({}, new_config={"exclude": ["solo"]})
    assert (selection.roots, selection.deleted) == ({}, {})


@pytest.mark.parametrize("code", [build_s3_backend("solo")[:-3], "terraform {\n  backe"])
def test_root_with_new_syntax_error_fails_and_is_not_deleted(code):
    selection = select_after_edits({"solo/main.tf": code})
    assert not selection.deleted
    assert "solo/main.tf:1: this { is never closed" in format_diagnostics(selection.roots["solo"].root.problems)


def test_inputs_hash_depends_on_definition_and_read_files():
    def compute_hash(edits=None, **config):
        files = BASE_FILES | (edits or {})
        return compute_inputs_hash(discover_layout(files, **config).roots["net"], MemoryTree(files))

    assert compute_hash() == compute_hash({"net/README.md": "", "app/main.tf": build_s3_backend("app")})
    distinct_hashes = [compute_hash(), compute_hash({"mod/main.tf": "#"}), compute_hash({"mod/new.tf": ""})]
    assert len({*distinct_hashes, compute_hash(roots=[{"dir": "net", "workspace": "w"}])}) == 4


NAMES = st.sampled_from("abcdef")


@given(st.fixed_dictionaries(dict.fromkeys("abcdef", st.sets(NAMES, max_size=2))), st.sets(NAMES, max_size=2))
def test_exactly_the_edited_roots_and_their_downstream_are_selected(upstreams_by_root, edited_roots):
    files = {
        f"{name}/x.tf": build_s3_backend(name)
        + "".join(build_remote_state(f'"{upstream}"', upstream) for upstream in sorted(upstreams))
        for name, upstreams in upstreams_by_root.items()
    }
    expected = set(edited_roots)
    for _ in upstreams_by_root:
        expected |= {name for name, upstreams in upstreams_by_root.items() if upstreams & expected}
    selection = select_after_edits({f"{name}/new.tf": "" for name in edited_roots}, base_files=files)
    assert get_touched_flags(selection) == {name: name in edited_roots for name in expected}
    assert {
        name
        for name in upstreams_by_root
        if ({name} | find_transitive_upstreams(discover_layout(files), name)) & edited_roots
    } == expected


@pytest.mark.parametrize("code", [build_s3_backend("app"), 'terraform {\n  backend "s3" {}\n}\n'])
def test_root_inherits_sibling_labels_only_if_states_may_be_equal(code):
    def build_config(dev_workspace, prod_workspace):
        return {
            "roots": [
                {"dir": "app", "name": name, "workspace": workspace}
                for name, workspace in (("dev", dev_workspace), ("prod", prod_workspace))
            ]
        }

    base_files, old_config = {"app/main.tf": code}, build_config("dev", "prod")
    assert select_after_edits({"app/main.tf": code + "# x"}, base_files, old_config, old_config).roots[
        "dev"
    ].labels == ("dev", "app")
    assert "prod" in select_after_edits({}, base_files, old_config, build_config("prod", "dev")).roots["dev"].labels
