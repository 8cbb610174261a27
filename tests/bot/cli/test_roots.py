import json
import subprocess

from typer.testing import CliRunner

from bot.cli.main import app
from bot.runner.git.working_tree import DirectoryTree
from tests.support.builders.tree_builder import build_remote_state, build_s3_backend
from tests.support.runner import write_files


def run_roots_command(*arguments):
    return CliRunner().invoke(app, ["roots", *map(str, arguments)])


def run_git(directory, *arguments):
    subprocess.run(["git", "-C", directory, *arguments], check=True, capture_output=True)


SAMPLE_FILES = {
    "net/main.tf": build_s3_backend("net"),
    "app/main.tf": build_s3_backend("app")
    + build_remote_state('"net"')
    + "locals { a = data.terraform_remote_state.up.outputs.id }",
    "db/main.tf": build_s3_backend("db") + build_remote_state('"net"') + build_remote_state("var.key", "other"),
    "web/main.tf": build_s3_backend("web"),
    "bad/main.tf": build_s3_backend("bad") + "locals {",
    "wavegate.yml": "roots:\n  - {dir: web, name: site, depends_on: [net, app]}\n",
}


def test_text_output_lists_edge_reasons_and_problems(tmp_path):
    write_files(tmp_path, SAMPLE_FILES)
    result = run_roots_command(tmp_path)
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "bad (cannot be planned)",
        "net",
        "├── app",
        "│   │   after net: terraform_remote_state up reads id (app/main.tf:7)",
        "│   └── site (in web)",
        "│           after net: depends_on (wavegate.yml)",
        "│           after app: depends_on (wavegate.yml)",
        "└── db",
        "        after net: terraform_remote_state up (db/main.tf:7)",
        "",
        "Not resolved:",
        "  db: db/main.tf:12: terraform_remote_state other: it depends on var.key",
        "",
        "Problems:",
        "  bad: bad/main.tf:7: this { is never closed",
        "",
        "5 roots, 4 edges, 1 not resolved, 1 with problems.",
    ]


def test_json_output_works_from_subdirectory(tmp_path, monkeypatch):
    write_files(tmp_path, SAMPLE_FILES)
    run_git(tmp_path, "init")
    monkeypatch.chdir(tmp_path / "app")
    result = run_roots_command("--json")
    rows = {row["name"]: row for row in json.loads(result.stdout)}
    assert (result.exit_code, rows["site"]["dir"], rows["site"]["depends_on"]) == (0, "web", ["app", "net"])
    assert rows["bad"]["problems"][0]["line"] == 7


def test_exit_code_distinguishes_no_roots_missing_directory_and_invalid_config(tmp_path):
    assert run_roots_command(tmp_path).stdout.startswith("No roots found.")
    assert run_roots_command(tmp_path / "absent").exit_code == 2
    write_files(tmp_path, {"wavegate.yml": "rots: []"})
    result = run_roots_command(tmp_path)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "wavegate.yml:1" in result.stderr


def test_control_characters_in_root_names_are_escaped(tmp_path):
    write_files(tmp_path, {"a\x1b[2Jb/main.tf": build_s3_backend("a")})
    assert run_roots_command(tmp_path).stdout.startswith("a\\x1b[2Jb (cannot be planned)")


def test_directory_tree_excludes_files_that_git_ignores(tmp_path):
    write_files(
        tmp_path, {".gitignore": "*.tfvars\nbuild/\n", "a/.terraform/x.tf": "", "a/main.tf": "", "a/own.tfvars": ""}
    )
    write_files(tmp_path, {"a/kept.tfvars": "", "build/x.tf": "", "build/kept.tf": ""})
    (tmp_path / "link").symlink_to("./a")
    assert {"a/own.tfvars", "build/x.tf"} <= DirectoryTree(tmp_path).files.keys()
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", "-f", "a/kept.tfvars", "build/kept.tf")
    tree = DirectoryTree(tmp_path)
    assert list(tree.files) == [".gitignore", "a/kept.tfvars", "a/main.tf", "build/kept.tf", "link"]
    assert (tree.links, tree.read_file("link")) == ({"link": "./a"}, b"./a")
    assert list(DirectoryTree(tmp_path / "a").files) == ["kept.tfvars", "main.tf"]


def test_file_id_depends_on_content_and_mode(tmp_path):
    write_files(tmp_path, {"a": "x", "b": "x", "c": "y", "d": "x"})
    (tmp_path / "d").chmod(0o755)
    file_ids = DirectoryTree(tmp_path).files
    assert file_ids["a"] == file_ids["b"]
    assert len(set(file_ids.values())) == 3
