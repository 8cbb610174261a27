import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from bot.admin import env_file
from bot.cli.main import app

VARIABLES = {"WAVEGATE_REPOS": "acme/*,acme/net", "WAVEGATE_GITEA_TOKEN": "t0k=="}


@settings(max_examples=40)
@given(st.text("aZ09_.,:/@%+=*?[]{}!-", min_size=1, max_size=12), st.sampled_from(["", "", "", *" \"'#$~;&\\\n`(<é"]))
def test_written_value_is_parsed_identically_by_shell_and_docker(tmp_path_factory, safe_text, unsafe_character):
    path, value = tmp_path_factory.mktemp("env") / "settings", unsafe_character + safe_text
    if unsafe_character:
        with pytest.raises(env_file.EnvFileError, match="NAME contains"):
            env_file.write_variables(path, {"NAME": value})
        assert not path.exists()
        return
    env_file.write_variables(path, {"NAME": value})
    shell_result = subprocess.run(["sh", "-c", '. "$1"; printf %s "$NAME"', "sh", path], capture_output=True, text=True)
    # Docker uses the text after the first "=" verbatim.
    assert (
        value
        == env_file.read_variables(path)["NAME"]
        == shell_result.stdout
        == path.read_text().rstrip("\n").partition("=")[2]
    )


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffWAVEGATE_REPOS=acme/*,acme/net\r\nWAVEGATE_GITEA_TOKEN=t0k==",
        "# Ours\n\nexport WAVEGATE_REPOS='acme/*,acme/net'  # all\n  WAVEGATE_GITEA_TOKEN = \"t0k==\" \n",
    ],
)
def test_parser_accepts_bom_crlf_comments_and_quotes(tmp_path, content):
    (tmp_path / "file").write_bytes(content.encode())
    assert env_file.read_variables(tmp_path / "file") == VARIABLES


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"A=1\n\nB='s3cret\n", ":3: This line"),
        (b"A=1\ns3cret\n", ":2: This line"),
        (b"A: s3cret\n", ":1: This line"),
        ("A=\u201cs3cret\u201d".encode(), "curly quotes"),
        ("A=s3cret".encode("utf-16"), "not UTF-8"),
        (b"A=" + b"s3cret" * 200_000, "over 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_cause_without_quoting_content(tmp_path, content, expected_message):
    (tmp_path / "file").write_bytes(content)
    result = CliRunner().invoke(app, ["--env-file", str(tmp_path / "file"), "schema"])
    assert (result.exit_code, expected_message in result.output, "s3cret" in result.output) == (1, True, False)


def test_write_preserves_other_lines_and_sets_mode_0600(tmp_path):
    path = tmp_path / "file"
    path.write_text("# Ours\nA=old\n\nKEY='two\nlines'\n\nB=old\nA=older")
    path.chmod(0o644)
    assert env_file.list_conflicting_names(path, {"A": "new", "B": "old", "C": "3"}) == ["A"]
    env_file.write_variables(path, {"A": "new", "B": "2", "C": "3"})
    assert path.read_text() == "# Ours\nA=new\n\nKEY='two\nlines'\n\nB=2\nC=3\n"
    assert (path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (0o600, [path])


def test_environment_overrides_env_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"WAVEGATE_REPOS": "mine/*"})
    env_file.write_variables(tmp_path / "file", VARIABLES)
    assert CliRunner().invoke(app, ["--env-file", str(tmp_path / "file"), "schema"]).exit_code == 0
    assert os.environ == VARIABLES | {"WAVEGATE_REPOS": "mine/*", "WAVEGATE_ENV_FILE": str(tmp_path / "file")}
