import gc
from pathlib import Path

from bot.runner.git import mirror as mirrors
from forges.model import GitAccess
from tests.support.git_clone import run_git, write_files


async def test_fetch_writes_a_bounded_number_of_packs_keeps_all_objects_and_closes_them(tmp_path, monkeypatch):
    monkeypatch.setattr(mirrors, "MAX_PACK_COUNT", 3)
    source, mirror, commits = tmp_path / "source", mirrors.Mirror(tmp_path / "mirror"), []
    await run_git(tmp_path, "init", "-q", "-b", "main", "source")
    for index in range(8):
        write_files(source, {"file": str(index)})
        await run_git(source, "add", "file")
        await run_git(source, "commit", "-q", "-m", "Change", *["--amend"] * bool(index))
        commits += await mirror.fetch_refs(GitAccess(str(source), "", ""), ["refs/heads/main"])
        assert list(mirror.path.glob("objects/??/*")) == []
        assert len(list(mirror.path.glob("objects/pack/*.idx"))) <= 3
    gc.disable()
    try:
        assert [mirror.objects.read_tree(value).read_file("file") for value in commits] == [
            b"%d" % value for value in range(8)
        ]
        assert mirror.objects.list_changed_paths(*commits[:2]) == ["file"]
        assert len(mirror.objects.list_commits(*commits[:2])) == 1
        assert str(mirror.path) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()
