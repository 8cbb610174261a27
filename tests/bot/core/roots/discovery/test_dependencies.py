import pytest

from tests.support.builders.tree_builder import (
    build_backend,
    build_module_call,
    build_remote_state,
    build_s3_backend,
    discover_root_map,
    format_diagnostics,
)

UPSTREAM_FILES = {"net/main.tf": build_s3_backend("prod/net"), "other/main.tf": build_s3_backend("dev/net")}


def discover_app_root(code, files=(), **entry):
    return discover_root_map(
        {**UPSTREAM_FILES, "app/main.tf": build_s3_backend("app") + code, **dict(files)},
        roots=[{"dir": "app", **entry}],
    )["app"]


@pytest.mark.parametrize(
    ("kind", "settings", "workspace", "state"),
    [
        ("s3", 'bucket = "b"\nkey = "k"', "w", "s3://b/env:/w/k"),
        ("s3", 'bucket = "b"\nkey = "k"\nworkspace_key_prefix = "p"', "w", "s3://b/p/w/k"),
        ("s3", 'bucket = "b"\nkey = "k"\nendpoints = { s3 = "https://u:hunter2@m:9000" }', None, "s3://b/k at m:9000"),
        ("gcs", 'bucket = "b"\nprefix = "p/"', None, "gs://b/p/default.tfstate"),
        ("azurerm", 'storage_account_name = "a"\ncontainer_name = "c"\nkey = "k"', "w", "azurerm://a/c/kenv:w"),
        ("http", 'address = "https://u:hunter2@Host:443/s/?token=hunter2"', None, "https://host/s"),
        ("remote", 'organization = "o"\nworkspaces = { prefix = "n-" }', "w", "remote://app.terraform.io/o/n-w"),
        ("pg", 'conn_str = "postgres://u:hunter2@h/d?password=hunter2"\nschema_name = "s"', "w", "pg://h/d/s/states/w"),
        (
            "pg",
            'conn_str = "password=\'hunter2 host=x\' host=h dbname=d"\nschema_name = "s"',
            "w",
            "pg://h/d/s/states/w",
        ),
        ("consul", 'address = "h:8500"\npath = "p"\naccess_token = "hunter2"', "w", "consul://h:8500/p-env:w"),
        ("local", 'path = "/srv/x/../net.tfstate"', None, "file:///srv/net.tfstate"),
    ],
)
def test_remote_state_matches_each_backend_type(kind, settings, workspace, state):
    remote_state_arguments = f'backend = "{kind}"\nworkspace = "{workspace or "default"}"\nconfig = {{\n{settings}\n}}'
    files = {
        "a/x.tf": build_backend(kind, settings),
        "b/x.tf": build_s3_backend("b") + f'data "terraform_remote_state" "a" {{\n{remote_state_arguments}\n}}',
    }
    roots = discover_root_map(files, roots=[{"dir": "a", "workspace": workspace}])
    assert (roots["a"].state, roots["a"].problems, roots["b"].upstreams) == (state, (), {"a"})
    assert "hunter2" not in repr(roots)


@pytest.mark.parametrize("address", ["https://h/s?odd=hunter2", "https://u:hunter2/x@h/s", "https://u:1/hunter2@h/s"])
def test_state_address_omits_credentials(address):
    assert "hunter2" not in repr(discover_root_map({"a/x.tf": build_backend("http", f'address = "{address}"')}))


def test_query_string_distinguishes_http_states():
    roots = discover_root_map(
        {f"{name}/x.tf": build_backend("http", f'address = "https://h/?state={name}"') for name in "ab"}
    )
    assert roots["a"].state != roots["b"].state


def test_cloud_block_with_tags_requires_workspace():
    files = {"a/x.tf": 'terraform {\n cloud {\n organization = "o"\n workspaces { tags = ["t"] }\n }\n}'}
    assert "add workspace: NAME" in format_diagnostics(discover_root_map(files)["a"].problems)
    assert (
        discover_root_map(files, roots=[{"dir": "a", "workspace": "w"}])["a"].state == "remote://app.terraform.io/o/w"
    )


def test_relative_local_state_resolves_from_root_directory():
    code = 'data "terraform_remote_state" "n" {\n backend = "local"\n config = { path = "../n/terraform.tfstate" }\n}'
    assert discover_app_root(code, {"n/main.tf": build_backend("local")}).upstreams == {"n"}


def test_variable_precedence_matches_terraform():
    code = 'variable "env" { default = "dev" }\n' + build_remote_state('"${var.env}/net"')
    tfvars_files = {"app/terraform.tfvars": 'env = "prod"'}
    auto_tfvars_files = tfvars_files | {"app/a.auto.tfvars.json": '{"env": "dev"}'}
    assert discover_app_root(code).upstreams == {"other"}
    assert discover_app_root(code, tfvars_files).upstreams == {"net"}
    assert discover_app_root(code, auto_tfvars_files).upstreams == {"other"}
    assert discover_app_root(
        code, auto_tfvars_files | {"p.tfvars": 'env = "prod"'}, var_files=["../p.tfvars"]
    ).upstreams == {"net"}
    assert discover_app_root(build_remote_state('"${terraform.workspace}/net"'), workspace="prod").upstreams == {"net"}


@pytest.mark.parametrize(
    ("code", "expected_warning"),
    [
        ('variable "env" {}\n' + build_remote_state('"${var.env}/net"'), "depends on var.env"),
        (build_remote_state('aws_x.y.z ? "prod/net" : "dev/net"'), "depends on aws_x.y"),
        (build_remote_state('try(aws_x.y.z, "prod/net")'), "depends on aws_x.y"),
        (build_remote_state('coalesce(aws_x.y.z, "prod/net")'), "depends on aws_x.y"),
        (build_remote_state('lookup(aws_x.y, "k", "prod/net")'), "depends on aws_x.y"),
        (build_remote_state('merge({ k = "prod/net" }, aws_x.y).k'), "depends on aws_x.y"),
        (build_remote_state('md5("x")'), "depends on md5()"),
        ("locals {\n a = local.b\n b = local.a\n}\n" + build_remote_state("local.a"), "depends on local.a"),
        (
            'variable "v" {\n sensitive = true\n default = "prod/net"\n}\n' + build_remote_state("var.v"),
            "depends on var.v",
        ),
        (
            'variable "v" {\n type = object({ k = optional(string, "dev/net") })\n default = {}\n}\n'
            + build_remote_state('try(var.v.k, lookup(var.v, "k", "prod/net"))'),
            "depends on",
        ),
        (build_remote_state('"elsewhere"'), "no root here is known to have the state s3://b/elsewhere"),
        (build_remote_state('"env:/blue/prod/net"'), "would be the workspace blue of net"),
    ],
)
def test_unresolved_reference_gives_warning_and_no_edge(code, expected_warning):
    root = discover_app_root(code)
    assert (root.edges, root.problems) == ((), ())
    assert expected_warning in format_diagnostics(root.unresolved)
    assert root.unresolved[0].file == "app/main.tf"


def test_variable_set_by_inputs_ignores_default():
    root = discover_app_root(
        'variable "k" { default = "prod/net" }\n' + build_remote_state("var.k"), inputs={"k": "other.key"}
    )
    assert root.upstreams == {"other"}


def test_edges_from_repeated_or_module_blocks_are_not_previewable():
    module_files = {"m/main.tf": 'variable "env" {}\n' + build_remote_state('"${var.env}/net"')}
    for root in (
        discover_app_root(build_remote_state('"${each.key}/net"', extra_arguments='for_each = toset(["prod", "dev"])')),
        discover_app_root(build_remote_state('["prod/net", "dev/net"][count.index]', extra_arguments="count = 2")),
        discover_app_root(
            build_module_call("../m", 'for_each = { a = "prod", b = "dev" }\nenv = each.value'), module_files
        ),
    ):
        assert {(edge.upstream, edge.previewable) for edge in root.edges} == {("net", False), ("other", False)}
    assert discover_app_root(build_remote_state('"prod/net"', extra_arguments="count = var.unknown")).upstreams == {
        "net"
    }
    assert not discover_app_root(build_remote_state('"prod/net"', extra_arguments="count = 0")).edges
    assert not discover_app_root(build_module_call("../m", 'count = 0\nenv = "prod"'), module_files).edges


def test_reading_own_state_is_not_a_cycle():
    root = discover_app_root(build_remote_state('"app"'))
    assert (root.edges, root.problems, root.unresolved) == ((), (), ())


@pytest.mark.parametrize(
    ("expression", "outputs"),
    [
        ("1", ()),
        ('"${UP.outputs.b[0]}${UP.outputs["a"]}${UP_2.outputs.c}"', ("a", "b")),
        ("[UP.outputs.a, UP.outputs]", None),
        ("UP.outputs[var.name]", None),
        ("UP", None),
        ("(UP\n  .outputs.a)", None),
        ('data.terraform_remote_state["up"].outputs.a', None),
    ],
)
def test_edge_lists_referenced_outputs(expression, outputs):
    extra_files = {
        "app/o.tf": f'resource "a" "b" {{\n x = {expression.replace("UP", "data.terraform_remote_state.up")}\n}}'
    }
    (edge,) = discover_app_root(build_remote_state('"prod/net"'), extra_files).edges
    assert (edge.outputs, edge.previewable, edge.file, edge.line) == (outputs, True, "app/main.tf", 7)
