import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from bot.atomic_file import write_file_atomically


def test_concurrent_writes_all_succeed_and_leave_one_complete_file(tmp_path):
    contents = [bytes([index]) * 1000 for index in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_file_atomically, [tmp_path / "record"] * 40, contents))
    assert [path.read_bytes() in contents for path in tmp_path.iterdir()] == [True]


def test_file_is_private_and_synced_before_its_directory(tmp_path, monkeypatch):
    synced_types = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced_types.append(stat.S_IFMT(os.fstat(descriptor).st_mode)))
    write_file_atomically(tmp_path / "key", b"secret", owner_uid=os.getuid())
    assert synced_types == [stat.S_IFREG, stat.S_IFDIR]
    assert stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600


def test_failed_write_leaves_no_temporary_file(tmp_path):
    (tmp_path / "record").mkdir()
    with pytest.raises(IsADirectoryError):
        write_file_atomically(tmp_path / "record", b"")
    assert [path.name for path in tmp_path.iterdir()] == ["record"]
