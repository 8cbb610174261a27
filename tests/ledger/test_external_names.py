"""Pins the names in signed text, database columns and exports, which a Python rename must not change."""

import io

from ledger.export import ExportFilters, write_csv
from ledger.seals import Claim, format_statement
from tests.support.builders.ledger_builder import INFRA, START_TIME, LedgerBuilder, parse_lines


def test_seal_statement_has_pinned_text():
    claim = Claim("gitea", "acme/infra", "pull/7", "wave 2", "a" * 64, "alice")
    assert format_statement(claim, START_TIME).decode() == (
        f"wavegate seal 1\nforge: gitea\nrepo: acme/infra\nchange: pull/7\ngate: wave 2\ndigest: {'a' * 64}\n"
        "person: alice\nexpires: 2027-01-01T12:00:00Z\n"
    )


def test_ledger_row_has_pinned_columns():
    builder = LedgerBuilder()
    head = builder.append_line(change="pull/7")
    with builder.engine.connect() as connection:
        row = connection.exec_driver_sql("SELECT * FROM wavegate_ledger WHERE kind = 'plan'").mappings().one()
    text = builder.export_lines()[1].decode()
    assert row == {"chain": INFRA, "seq": 1, "hash": head.hash, "kind": "plan", "change": "pull/7", "line": text}


def test_exported_lines_have_pinned_keys():
    builder = LedgerBuilder()
    head = builder.append_line()
    public_key = builder.rotate_key()
    lines = parse_lines(builder.export_lines())
    assert {" ".join(line) for line in lines} == {
        "at chain change data format key kind people prev roots seq hash signature"
    }
    assert [(line["chain"], line["kind"], sorted(line["data"])) for line in lines] == [
        ("keys", "key", ["summary"]),
        ("keys", "handover", ["heads", "summary", "to"]),
        ("keys", "key", ["summary"]),
        (INFRA, "plan", []),
        ("export", "export", ["sha256"]),
    ]
    assert (lines[1]["data"]["to"], lines[1]["data"]["heads"]) == (public_key, {INFRA: {"seq": 1, "hash": head.hash}})


def test_extract_line_has_pinned_filter_keys():
    texts = (
        LedgerBuilder()
        .add_sample_lines()
        .export_lines(repos=(INFRA,), roots=("app",), users=("bob",), since=START_TIME, until=START_TIME)
    )
    line = parse_lines(texts)[1]
    assert (line["chain"], line["kind"]) == ("export", "extract")
    assert line["data"] == {
        "repo": [INFRA],
        "root": ["app"],
        "person": ["bob"],
        "since": "2027-01-01T12:00:00.000000Z",
        "until": "2027-01-01T12:00:00.000000Z",
    }


def test_csv_export_has_pinned_header():
    builder, output = LedgerBuilder(), io.StringIO()
    with builder.engine.connect() as connection:
        write_csv(builder.ledger, connection, ExportFilters(), output)
    assert output.getvalue() == '"at","repository","seq","kind","change","roots","people","summary","hash"\r\n'
