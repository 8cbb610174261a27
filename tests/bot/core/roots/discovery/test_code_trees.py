import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.core.config.model import Config
from bot.core.config.ruleset import parse_ruleset
from bot.core.roots.discovery import rediscover_roots
from bot.core.roots.snapshot import create_snapshot
from tests.support.builders.tree_builder import (
    MemoryTree,
    Symlink,
    build_module_call,
    build_s3_backend,
    discover_root_map,
)

APP_FILES = {"app/main.tf": build_s3_backend("app")}
TOOL_FILES = {
    "tools/run.sh": "",
    "tools/launch.x": "#!/bin/sh",
    "tools/data.yml": "",
    "tools/lib/common.sh": "",
}


def discover_extra_reads(files, **config):
    """Return the reads of the root `app`, other than its `main.tf`."""
    return set(discover_root_map(APP_FILES | files, **config)["app"].reads) - APP_FILES.keys()


def test_root_reads_its_tree_and_its_modules_trees():
    code_files = dict.fromkeys(["app/lib/deep/x.sh", "app/nested.txt", "mod/main.tf", "mod/examples/x.tf"], "")
    other_files = {
        "app/nested/main.tf": build_s3_backend("nested"),
        "app/nested/lib/x.sh": "",
        "app/lib/NOTES.MD": "",
        "app2/x.sh": "",
    }
    root = discover_root_map(
        {"app/main.tf": build_s3_backend("app") + build_module_call("../mod"), **code_files, **other_files}
    )["app"]
    assert set(root.reads) == {"app/main.tf", *code_files}
    assert root.loaded_files == ["app/main.tf", "app/nested.txt", "mod/main.tf"]


def test_top_level_root_reads_neither_forge_directories_nor_rules():
    other_files = dict.fromkeys([".github/workflows/ci.yml", ".gitlab/x", "wavegate.yml", ".wavegate/check"], "")
    roots = discover_root_map({"main.tf": build_s3_backend("top"), "lib/x.sh": "", **other_files, **APP_FILES})
    assert roots["."].reads == ("lib/x.sh", "main.tf")


def test_symlink_in_subdirectory_adds_its_target():
    links = {"app/lib/file": Symlink("../../x/a.sh"), "app/lib/tree": Symlink("../../y"), "y/back": Symlink("../app")}
    targets = {"x/a.sh": "", "y/deep/b.sh": ""}
    assert discover_extra_reads(links | targets | {"x/other.sh": ""}) == {*links, *targets}


def test_var_file_of_a_sibling_is_not_read_as_part_of_the_tree():
    entries = [{"dir": "app", "name": name, "workspace": name, "var_files": [f"env/{name}.tfvars"]} for name in "ab"]
    roots = discover_root_map(APP_FILES | {"app/env/a.tfvars": "", "app/env/b.tfvars": ""}, roots=entries)
    assert roots["a"].reads == ("app/env/a.tfvars", "app/main.tf")


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ('provisioner "local-exec" {\n command = "sh ${path.module}/../tools/run.sh"\n}', set(TOOL_FILES)),
        ('program = ["sh", "../tools/launch.x"]', set(TOOL_FILES)),
        ('command = "../tools/${var.unknown}.sh"', set(TOOL_FILES)),
        ('command = "kubectl apply -f ../tools/data.yml"', {"tools/data.yml"}),
        ('user_data = file("../tools/run.sh")', {"tools/run.sh"}),
        ('source_file = "../tools/run.sh"', {"tools/run.sh"}),
    ],
)
def test_root_reads_the_directory_of_each_script_that_it_runs(argument, expected):
    assert discover_extra_reads(TOOL_FILES | {"app/r.tf": f'resource "a" "b" {{\n{argument}\n}}'}) == {
        "app/r.tf",
        *expected,
    }


def test_script_path_in_a_local_adds_its_directory():
    code = 'locals {\n path = "${path.module}/../tools/run.sh"\n}'
    assert discover_extra_reads(TOOL_FILES | {"app/r.tf": code}) == {"app/r.tf", *TOOL_FILES}


@pytest.mark.parametrize(
    ("hook", "expected"),
    [
        ({"command": ["sh", "tools/run.sh"]}, set(TOOL_FILES)),
        ({"command": ["sh", "-c", "true && ./tools/run.sh"]}, set(TOOL_FILES)),
        ({"command": ["sh", "../tools/run.sh"], "per_root": True}, set(TOOL_FILES)),
        ({"command": ["check", "{dir}/../tools/data.yml"], "per_root": True}, {"tools/data.yml"}),
        ({"command": ["check", "--config=tools/data.yml"]}, {"tools/data.yml"}),
        ({"command": ["sh", "-c", "cat tools/*.yml"]}, {"tools/data.yml"}),
        ({"command": ["check", "-p", "tools/lib"]}, {"tools/lib/common.sh"}),
        ({"command": ["check", "-d", "."]}, set()),
        ({"command": [".wavegate/check"]}, set()),
        ({"command": ["sh", "tools/run.sh"], "targets": ["other"]}, set()),
    ],
)
def test_files_that_hook_arguments_name_are_read(hook, expected):
    files = TOOL_FILES | {".wavegate/check": "", "top.txt": ""}
    assert discover_extra_reads(files, hooks={"before-apply": [hook]}) == expected


def test_ignore_removes_files_from_trees():
    files = dict.fromkeys(["app/docs/a/b.png", "app/x.png", "app/x.sh"], "")
    assert discover_extra_reads(files, ignore=["app/docs", "*/*.png"]) == {"app/x.sh"}


def test_ignore_never_removes_files_that_the_tool_loads():
    paths = [
        "app/more.tf",
        "app/a.auto.tfvars",
        "app/.terraform.lock.hcl",
        "app/terraform.d/plugins/example.com/a/b/1.0.0/linux_amd64/terraform-provider-b",
        "app/.terraform/modules/m/main.tf",
    ]
    assert discover_extra_reads(dict.fromkeys([*paths, "app/x.sh"], ""), ignore=["**"]) == set(paths)


def test_pull_request_cannot_set_ignore_for_itself():
    tree = MemoryTree(APP_FILES | {"app/lib/x.sh": "", "wavegate.yml": "ignore: [app/lib]"})
    assert "app/lib/x.sh" in create_snapshot(tree, parse_ruleset({})).layout.roots["app"].reads


DIRECTORIES = st.lists(st.sampled_from(["a", "a-b", "a0"]), max_size=3).map(tuple)


@settings(derandomize=True)
@given(st.sets(DIRECTORIES, max_size=4), st.sets(DIRECTORIES, max_size=4), st.sets(DIRECTORIES, max_size=8))
def test_each_file_belongs_to_its_nearest_root(previous_roots, root_directories, script_directories):
    def build_tree(directories):
        roots = {
            "/".join((*directory, "main.tf")): build_s3_backend("-".join(("k", *directory)))
            for directory in directories
        }
        return MemoryTree(roots | {"/".join((*directory, "x.sh")): "" for directory in script_directories})

    _, scan_cache = rediscover_roots(build_tree(previous_roots), Config(), None)
    layout, _ = rediscover_roots(build_tree(root_directories), Config(), scan_cache)
    for directory in script_directories:
        ancestors = [directory[:length] for length in range(len(directory) + 1)]
        expected = ["/".join(ancestor) or "." for ancestor in ancestors if ancestor in root_directories][-1:]
        assert [root.dir for root in layout.roots.values() if "/".join((*directory, "x.sh")) in root.reads] == expected
