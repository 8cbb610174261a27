import stat

from bot.core.roots.ungated_files import ClosedFiles
from bot.runner.closed_files import close_files


def test_closed_files_lose_their_content_and_no_symlink_is_followed(tmp_path):
    tree_directory, outside_file = tmp_path / "tree", tmp_path / "outside"
    tree_directory.mkdir()
    for path in (outside_file, *(tree_directory / name for name in ("script", "notes", "open"))):
        path.write_text("content")
    (tree_directory / "link").symlink_to(outside_file)
    (tree_directory / "parent").symlink_to(tmp_path)

    close_files(tree_directory, ClosedFiles({"script", "link", "parent/outside", "open/x", "missing/x"}, {"notes"}))

    assert {path.name for path in tree_directory.iterdir()} == {"script", "link", "parent", "open"}
    for path in (tree_directory / "script", tree_directory / "link"):
        assert path.lstat().st_mode == stat.S_IFREG
        path.chmod(0o600)
        assert "withheld" in path.read_text()
    assert (outside_file.read_text(), (tree_directory / "open").read_text()) == ("content", "content")
