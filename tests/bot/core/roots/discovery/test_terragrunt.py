import json
import os
import subprocess

import pytest

from tests.support.builders.tree_builder import (
    build_backend,
    build_module_call,
    build_remote_state,
    discover_layout,
    discover_root_map,
    format_diagnostics,
)
from tests.support.tools import get_program_path

PARENT_CONFIG = """
locals {
  env = read_terragrunt_config(find_in_parent_folders("env.hcl"))
  org = yamldecode(file("org.yaml"))
}
remote_state {
  backend = "s3"
  config = {
    bucket = local.org.bucket
    key    = "${local.env.locals.name}/${path_relative_to_include()}"
  }
}
"""
INCLUDE = 'include "root" {\n path = find_in_parent_folders("root.hcl")\n}\n'
SOURCE = 'terraform {\n source = "${get_terragrunt_dir()}/../../../mods//app"\n}\n'
BASE_FILES = {
    "live/root.hcl": PARENT_CONFIG,
    "live/org.yaml": "bucket: b\n",
    "live/prod/env.hcl": "locals {\n name = upper(basename(get_terragrunt_dir()))\n}\n",
    "live/prod/net/terragrunt.hcl": INCLUDE + 'terraform {\n source = "git::https://example.com/net.git"\n}\n',
    "live/prod/app/terragrunt.hcl": INCLUDE + SOURCE,
    "mods/app/main.tf": build_backend("s3") + build_module_call("../lib"),
    "mods/lib/main.tf": "",
}


def discover_app_root(unit_code, files=()):
    return discover_root_map(BASE_FILES | {"live/prod/app/terragrunt.hcl": INCLUDE + unit_code} | dict(files))[
        "live/prod/app"
    ]


def test_unit_reads_its_includes_and_source_and_neither_is_a_root():
    roots = discover_root_map(BASE_FILES | {"mods/unused/main.tf": ""})
    assert list(roots) == ["live/prod/app", "live/prod/net"]
    root = roots["live/prod/app"]
    assert (root.tool, root.problems, root.unresolved) == ("terragrunt", (), ())
    assert set(root.reads) == set(BASE_FILES) - {"live/prod/net/terragrunt.hcl"}


def test_state_address_equals_terragrunt_render(tmp_path):
    for path, content in BASE_FILES.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(content)
    result = subprocess.run(
        [get_program_path("terragrunt"), "render", "--json"],
        cwd=tmp_path / "live/prod/app",
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TG_TF_PATH": str(get_program_path("tofu"))},
        capture_output=True,
        check=True,
    )
    config = json.loads(result.stdout)["remote_state"]["config"]
    assert (
        discover_root_map(BASE_FILES)["live/prod/app"].state
        == f"s3://{config['bucket']}/{config['key']}"
        == "s3://b/PROD/prod/app"
    )


@pytest.mark.parametrize("include", [{"path": "${find_in_parent_folders()}"}, [{"": [{"path": "../terragrunt.hcl"}]}]])
def test_included_terragrunt_hcl_is_not_a_unit(include):
    state = 'remote_state {\n backend = "gcs"\n config = { bucket = "b", prefix = path_relative_to_include() }\n}'
    files = {"terragrunt.hcl": state, "common.tf": "", "a/terragrunt.hcl.json": json.dumps({"include": include})}
    roots = discover_root_map(files | {"unused/terragrunt.hcl": "locals {}"})
    assert {name: root.state for name, root in roots.items()} == {"a": "gs://b/a/default.tfstate"}


def test_dependency_blocks_create_edges_with_outputs():
    root = discover_app_root(
        'dependency "net" {\n config_path = "../net"\n}\n'
        'dependency "off" {\n config_path = "../gone"\n enabled = false\n}\n'
        'dependency "dynamic" {\n config_path = get_env("X", "../net")\n}\n'
        'dependencies {\n paths = ["../net/", "../gone"]\n}\n'
        "inputs = { id = dependency.net.outputs.id }\n" + SOURCE
    )
    assert [(edge.kind, edge.upstream, edge.outputs) for edge in root.edges] == [
        ("dependency", "live/prod/net", ("id",)),
        ("dependencies", "live/prod/net", ()),
    ]
    assert "the environment variable X" in format_diagnostics(root.unresolved)
    assert "live/prod/gone is not a root" in format_diagnostics(root.unresolved)
    assert "live/prod/net/terragrunt.hcl" not in root.reads


def test_exposed_include_provides_source_and_dependency():
    common_config = 'locals {\n mods = "${get_repo_root()}/mods"\n}\ndependency "net" {\n config_path = "../net"\n}\n'
    root = discover_app_root(
        'include "common" {\n path = "${dirname(find_in_parent_folders("root.hcl"))}/common.hcl"\n expose = true\n}\n'
        'terraform {\n source = "${include.common.locals.mods}/lib"\n}\n',
        {"live/common.hcl": common_config},
    )
    assert [(edge.upstream, edge.file) for edge in root.edges] == [("live/prod/net", "live/common.hcl")]
    assert [path for path in root.reads if path.startswith("mods")] == ["mods/lib/main.tf"]


def test_environment_dependent_source_resolves_to_local_path():
    root = discover_app_root(
        'terraform {\n source = get_env("CI") == "" ? "../../../mods//app" : "git::x?ref=${get_env("V")}"\n}'
    )
    assert {"mods/app/main.tf", "mods/lib/main.tf"} <= set(root.reads)
    assert not root.unresolved


def test_var_files_and_hook_scripts_are_read():
    referenced_files = {"live/prod/a.tfvars": "", "live/b.tfvars": "", "live/x_env.tfvars": "", "bin/check.sh": ""}
    root = discover_app_root(
        'locals {\n a = read_tfvars_file(find_in_parent_folders("${get_env("E")}_env.tfvars"))\n}\n'
        'terraform {\n extra_arguments "v" {\n optional_var_files = ["../a.tfvars", "../absent.tfvars"]\n'
        ' arguments = ["-var-file=${get_parent_terragrunt_dir()}/b.tfvars"]\n }\n'
        ' before_hook "h" {\n execute = ["${get_repo_root()}/bin/check.sh"]\n }\n}\n',
        referenced_files | {"live/unread.tfvars": ""},
    )
    assert set(referenced_files) <= set(root.reads)
    assert "live/unread.tfvars" not in root.reads


def test_inputs_reach_remote_state_blocks_in_the_source():
    files = {"mods/app/data.tf": 'variable "key" {}\n' + build_remote_state("var.key")}
    (edge,) = discover_app_root(SOURCE + 'inputs = { key = "PROD/prod/net" }', files).edges
    assert (edge.upstream, edge.previewable) == ("live/prod/net", False)


def test_generated_backend_determines_state_address():
    contents = build_backend("http", 'address = "https://h/${get_path_from_repo_root()}"\npassword = "${get_env("P")}"')
    unit = f'generate "backend" {{\n path = "backend.tf"\n contents = <<E\n{contents}E\n}}\n'
    root = discover_root_map({"a/terragrunt.hcl": unit, "a/main.tf": ""})["a"]
    assert (root.state, root.problems) == ("https://h/a", ())


@pytest.mark.parametrize(
    ("unit", "message"),
    [
        ('terraform {\n source = "../m"\n}', "throwaway checkout"),
        ('terraform {\n source = "tfr:///a/b/c"\n}', "its state may be lost"),
        ('terraform {\n source = "../../m"\n}', "a/terragrunt.hcl:1: the source is not in the repository"),
        (INCLUDE, "a/terragrunt.hcl:1: the included file is not in the repository"),
        ("inputs = {", "a/terragrunt.hcl:1: this { is never closed"),
    ],
)
def test_invalid_unit_reports_error(unit, message):
    assert message in format_diagnostics(discover_root_map({"a/terragrunt.hcl": unit, "m/main.tf": ""})["a"].problems)


def test_circular_config_reads_terminate():
    circular_config = 'locals {\n a = read_terragrunt_config("${get_terragrunt_dir()}/loop.hcl").locals.a\n}\n'
    root = discover_app_root(
        circular_config + "dependencies {\n paths = [local.a]\n}", {"live/prod/app/loop.hcl": circular_config}
    )
    assert "depends on local.a" in format_diagnostics(root.unresolved)


@pytest.mark.parametrize("setting", ["skip = true", 'exclude {\n if = true\n actions = ["all"]\n}'])
def test_unit_that_skips_itself_is_excluded(setting):
    layout = discover_layout(BASE_FILES | {"live/prod/app/terragrunt.hcl": INCLUDE + SOURCE + setting})
    assert (list(layout.roots), list(layout.excluded)) == (["live/prod/net"], ["live/prod/app"])


def test_version_files_pin_terragrunt_and_engine():
    root = discover_app_root(SOURCE, {".terragrunt-version": "1.0.6", "live/.terraform-version": "1.5.7"})
    assert (root.engine, root.version, root.terragrunt_version) == ("terraform", "1.5.7", "1.0.6")


def test_deep_merged_input_is_unknown():
    files = {
        "root.hcl": 'inputs = { keys = { net = "real" } }',
        "a/terragrunt.hcl": 'include {\n path = "../root.hcl"\n merge_strategy = "deep"\n}\ninputs = { keys = {} }',
        "a/main.tf": 'variable "keys" {}\n' + build_remote_state('lookup(var.keys, "net", "fallback")'),
    }
    assert "the deep merge of the input keys" in format_diagnostics(discover_root_map(files)["a"].unresolved)
