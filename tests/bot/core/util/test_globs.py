import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from wcmatch import glob

from bot.core.util.globs import matches_globs


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("prod/**", "prod", True),
        ("prod/**", "production", False),
        ("./prod/", "prod", True),
        ("**", ".", True),
        (".", ".", True),
        ("*", ".", False),
        ("*", "a/b", False),
        ("Prod", "prod", False),
        ("*a*a*a*a*a*a*a*b", "a" * 250, False),
        ("**/a/**/a/**/a/**/a/**/a/**/b", "a/" * 500, False),
    ],
)
def test_glob_matches_expected_names(pattern, name, expected):
    assert matches_globs([pattern], name) is expected


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(["a", "b", "*", "**", "a*", "?", "{a,b/a}", "[^a]", "*.x"]), min_size=1, max_size=4),
    st.lists(st.sampled_from(["a", "b", "ab", ".x"]), min_size=1, max_size=4),
)
def test_glob_results_equal_wcmatch(pattern_segments, name_segments):
    pattern, name = "/".join(pattern_segments), "/".join(name_segments)
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX
    assert matches_globs([pattern], name) == any(
        glob.globmatch(path, pattern, flags=flags) for path in (name, f"{name}/")
    )
