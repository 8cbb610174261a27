"""An invalid setting aborts startup with a one-sentence error."""

import os
import subprocess
import sys

import pytest

from bot.settings import SettingsError, read_settings
from bot.store import data_directory

VALID_VARIABLES = {
    "WAVEGATE_REPOS": "acme/*",
    "WAVEGATE_GITEA_URL": "http://127.0.0.1:1",
    "WAVEGATE_GITEA_TOKEN": "token",
    "WAVEGATE_GITEA_WEBHOOK_SECRET": "secret",
}


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"WAVEGATE_REPOS": " "}, "WAVEGATE_REPOS must list"),
        ({"WAVEGATE_REPOS": "infra"}, "'infra' matches no 'owner/name'"),
        ({"WAVEGATE_REPOS": "gitea:acme/infra"}, "not a glob of owner/name"),
        ({"WAVEGATE_GITEA_URL": "me:hunter2@forge.test"}, "WAVEGATE_GITEA_URL is invalid: .*http or https URL"),
        ({"WAVEGATE_GITEA_WEBHOOK_SECRET": ""}, "WAVEGATE_GITEA_WEBHOOK_SECRET must be set"),
        ({"WAVEGATE_GITEA_URL": "https://me:hunter2@forge.test"}, "no user name or password"),
        ({"WAVEGATE_MEMORY_LIMIT": "4096"}, "with its unit, such as 4GiB"),
        ({"WAVEGATE_LISTEN": "4141"}, "host:port"),
        ({"WAVEGATE_PARALELISM": "2"}, "did you mean WAVEGATE_PARALLELISM"),
        ({"WAVEGATE_DATABASE_URL": "mysql://me:hunter2@db"}, "must start with postgresql://"),
        ({"DATABASE_URL": "postgres://me:hunter2@db"}, "WAVEGATE_KEY must be set"),
        ({"WAVEGATE_KEY": "hunter2"}, "at least 32 characters"),
    ],
)
def test_invalid_setting_error_names_cause_and_omits_secrets(overrides, expected_message):
    with pytest.raises(SettingsError, match=expected_message) as error_info:
        read_settings(VALID_VARIABLES | overrides).validate_for_serving()
    assert "hunter2" not in str(error_info.value)


def test_values_are_normalized_for_case_and_whitespace():
    settings = read_settings(
        VALID_VARIABLES | {"WAVEGATE_REPOS": " Acme/Infra , acme/x,\r", "WAVEGATE_SANDBOX": "OFF", "PORT": "80"}
    )
    assert (settings.repos, settings.sandbox, settings.listen) == (("acme/infra", "acme/x"), "off", ("0.0.0.0", 80))


def test_second_server_on_same_data_directory_exits_with_error(tmp_path):
    env = {**os.environ, **VALID_VARIABLES, "WAVEGATE_DATA_DIR": str(tmp_path), "WAVEGATE_LISTEN": "127.0.0.1:0"}
    with data_directory.lock_data_directory(tmp_path):
        result = subprocess.run([sys.executable, "-m", "bot", "serve"], env=env, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, f"Another Wavegate server is using {tmp_path}.\n")


def test_key_file_is_private_and_not_regenerated_beside_database(tmp_path):
    key = data_directory.load_key_file(tmp_path, create=True)
    assert ((tmp_path / "key").stat().st_mode & 0o777, data_directory.load_key_file(tmp_path, create=True)) == (
        0o600,
        key,
    )
    (tmp_path / "key").rename(tmp_path / data_directory.DATABASE_FILE)
    with pytest.raises(data_directory.DataDirectoryError, match="WAVEGATE_KEY is not set"):
        data_directory.load_key_file(tmp_path, create=True)
