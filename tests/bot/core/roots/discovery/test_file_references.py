import json

import pytest

from tests.support.builders.tree_builder import (
    Symlink,
    build_module_call,
    build_s3_backend,
    discover_root_map,
    format_diagnostics,
)

DATA_FILES = dict.fromkeys(
    ["app/README.md", "app/src/a.py", "app/src/deep/b.py", "app/t/x.tpl", "shared/a.json", "shared/b.txt"], "{}"
)
SOURCE_PATHS = {"app/src/a.py", "app/src/deep/b.py"}


def discover_read_files(files, ignore=("**",), **entry):
    """Return the reads of the root `app`. By default every tree is ignored, which leaves the referenced files."""
    root = discover_root_map(files, roots=[{"dir": "app", **entry}], ignore=ignore)["app"]
    assert not root.problems
    return set(root.reads)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ('x = "nothing"', set()),
        ('x = file("README.md")', {"app/README.md"}),
        ('x = jsondecode(file("${path.module}/../shared/a.json")).a[*].b', {"shared/a.json"}),
        ('x = templatefile("t/x.tpl", { y = filemd5("../shared/b.txt") })', {"app/t/x.tpl", "shared/b.txt"}),
        ('x = file(format("%s/t/%s.tpl", path.module, "x"))', {"app/t/x.tpl"}),
        ('x = file("../shared/${var.unknown}.json")', {"shared/a.json"}),
        ('x = file(var.unknown ? "../shared/b.txt" : "t/x.tpl")', {"shared/b.txt", "app/t/x.tpl"}),
        ("x = file(var.unknown)", {*SOURCE_PATHS, "app/README.md", "app/t/x.tpl"}),
        ('x = fileset(path.module, "src/*.py")', {"app/src/a.py"}),
        ('x = fileset("${path.root}/../shared", "*.{json,yml}")', {"shared/a.json"}),
        ('x = fileset("../shared", "${var.unknown}*.txt")', {"shared/b.txt"}),
        ('x = [for f in var.unknown : filesha1("${path.module}/src/${f}")]', SOURCE_PATHS),
        ('x = "%{ if var.unknown }${file("t/x.tpl")}%{ endif }"', {"app/t/x.tpl"}),
        ('source_dir = "${path.module}/src"', SOURCE_PATHS),
        ('source_dir = "src"', SOURCE_PATHS),
        ('source_dir = abspath("${path.module}/${var.unknown}")', {*SOURCE_PATHS, "app/README.md", "app/t/x.tpl"}),
        ('context = "${path.module}/.."', set(DATA_FILES)),
        ('chart = "../shared"', {"shared/a.json", "shared/b.txt"}),
        ('provisioner "local-exec" {\n command = "python ${path.module}/src/a.py --x"\n}', {"app/src/a.py"}),
        ('x = <<-E\n  cat "${local.top}/shared/b.txt"\n  E', {"shared/b.txt"}),
        ("x = basename(abspath(path.module))", set()),
        ('x = file("/etc/hostname")', set()),
    ],
)
def test_files_referenced_by_expressions_are_read(argument, expected):
    code = build_s3_backend("a") + f'locals {{\n top = "${{path.module}}/.."\n}}\nresource "a" "b" {{\n{argument}\n}}\n'
    assert discover_read_files(DATA_FILES | {"app/main.tf": code}) == {"app/main.tf", *expected}


def test_files_referenced_in_json_syntax_are_read():
    code = json.dumps({"resource": {"a": {"b": {"x": ['${file("../shared/a.json")}']}}}})
    assert "shared/a.json" in discover_read_files(
        DATA_FILES | {"app/main.tf": build_s3_backend("a"), "app/r.tf.json": code}
    )


def test_nested_modules_resolve_their_paths_and_arguments():
    files = {
        "app/main.tf": build_s3_backend("a")
        + build_module_call("../mods/outer", 'name = "a"')
        + build_module_call("acme/vpc/aws", name="remote"),
        "mods/outer/main.tf": 'variable "name" {}\n'
        + build_module_call("./inner", 'file = "../shared/${var.name}.json"'),
        "mods/outer/README.md": "",
        "mods/outer/examples/main.tf": "",
        "mods/outer/inner/main.tf": 'variable "file" {}\nlocals {\n a = file(var.file)\n b = "${path.module}/t"\n}',
        "mods/outer/inner/t/own.tpl": "",
    }
    assert discover_read_files(DATA_FILES | files) == {*files, "shared/a.json"} - {
        "mods/outer/README.md",
        "mods/outer/examples/main.tf",
    }


def test_symlinks_and_targets_are_read():
    files = {
        "app/main.tf": build_s3_backend("a") + build_module_call("../current"),
        "app/common.tf": Symlink("../hop.tf"),
        "hop.tf": Symlink("shared/common.tf"),
        "shared/common.tf": 'locals { a = file("${path.module}/t/x.tpl") }',
        "app/t/x.tpl": "",
        "current": Symlink("mods/v2"),
        "mods/v2/main.tf": "",
    }
    assert discover_read_files(files | {"mods/v1/main.tf": ""}) == set(files)


@pytest.mark.parametrize("target", ["../../outside.tf", "/etc/passwd", "link.tf"])
def test_escaping_or_looping_symlink_fails_root(target):
    root = discover_root_map({"app/main.tf": build_s3_backend("a"), "app/link.tf": Symlink(target)})["app"]
    assert format_diagnostics(root.problems) == "app/link.tf: this symlink leaves the repository, or loops"


def test_module_outside_the_repository_fails_its_root():
    root = discover_root_map({"app/main.tf": build_s3_backend("a") + build_module_call("../../m")})["app"]
    assert format_diagnostics(root.problems) == "app/main.tf:7: module m is outside the repository"


def test_watch_and_var_files_are_relative_to_root_directory():
    files = DATA_FILES | {"app/main.tf": build_s3_backend("a"), "vars/x.tfvars": ""}
    read_files = discover_read_files(
        files, watch=["../shared/*.txt", "{t,nothing}/**", "src"], var_files=["../vars/x.tfvars"]
    )
    assert read_files == {"app/main.tf", "shared/b.txt", "app/t/x.tpl", "vars/x.tfvars", *SOURCE_PATHS}


def test_command_root_reads_its_subtree_and_scripts():
    files = DATA_FILES | {"bin/migrate": "", "bin/other": "", "app/linked": Symlink("../lib"), "lib/x.sql": ""}
    read_files = discover_read_files(
        files, ignore=(), plan=["../bin/migrate", "--rules=../shared/a.json", "{plan}"], apply=["sh", "x", "{plan}"]
    )
    assert read_files == set(files) - {"shared/b.txt"}
