from types import SimpleNamespace

from bot.flows.cache import RepositoryCache


def test_snapshot_cache_is_bounded_and_passes_the_repositorys_latest_snapshot_on_a_miss(tmp_path):
    cache = RepositoryCache(tmp_path)

    def get_snapshot(repo, tree_id):
        tree = SimpleNamespace(files={})
        return cache.get_snapshot((repo, tree_id, 1), lambda latest: SimpleNamespace(tree=tree, previous=latest))

    first, second = get_snapshot("a", "first"), get_snapshot("a", "second")
    assert (first.previous, second.previous) == (None, first)
    assert get_snapshot("a", "first") is first
    assert get_snapshot("b", "first").previous is None
    assert get_snapshot("a", "third").previous is first
    for index in range(16):
        get_snapshot("b", str(index))
    assert get_snapshot("a", "first") is not first
