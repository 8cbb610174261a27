import tomllib

from typer.testing import CliRunner

from bot.cli.main import app
from tests.support.builders.sample_rules import PROJECT_DIRECTORY


def test_version_option_prints_the_project_version():
    project = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())["project"]
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.output) == (0, f"wavegate {project['version']}\n")
