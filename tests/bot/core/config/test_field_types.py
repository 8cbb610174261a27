import pytest

from bot.core.config.field_types import normalize_repository_globs, parse_http_url


def test_http_url_is_parsed():
    assert parse_http_url("HTTPS://example.test:8443/hook").port == 8443


@pytest.mark.parametrize(
    "text", ["a.test/s3cret", "ftp://s3cret", "http:s3cret", "http://a/s3cret b", "http://[s3cret"]
)
def test_invalid_url_is_rejected_without_being_quoted(text):
    with pytest.raises(ValueError, match="http or https URL") as raised:
        parse_http_url(text)
    assert "s3cret" not in str(raised.value)


def test_repository_globs_are_lowercased():
    assert normalize_repository_globs(("Acme/*", "**")) == ("acme/*", "**")


@pytest.mark.parametrize("pattern", ["infra", "*", "https://example.test/acme/infra", "acme/a acme/b"])
def test_glob_that_cannot_match_a_repository_is_rejected(pattern):
    with pytest.raises(ValueError, match="matches no 'owner/name'"):
        normalize_repository_globs((pattern,))
