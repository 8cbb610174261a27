import csv
import io
from datetime import timedelta

import pytest

from ledger.export import ExportFilters, write_csv
from ledger.store import LedgerError, ledger_table
from tests.support.builders.ledger_builder import INFRA, START_TIME, WEB, LedgerBuilder, parse_lines, verify_lines

DAY = timedelta(days=1)
FILTERS = [
    ({"repos": ("Acme/Web",)}, [(WEB, 1), (WEB, 2)]),
    ({"repos": (WEB,), "roots": ("cdn",)}, [(WEB, 2)]),
    ({"roots": ("net", "cdn")}, [(INFRA, 2), (INFRA, 4), (WEB, 2)]),
    ({"users": ("@alice",)}, [(INFRA, 3), (WEB, 2)]),
    ({"since": START_TIME + 2 * DAY}, [(INFRA, 3), (INFRA, 4), (WEB, 2)]),
    ({"until": START_TIME + DAY}, [(INFRA, 1), (INFRA, 2), (WEB, 1)]),
    ({"users": ("nobody",)}, []),
]


def export_csv_rows(builder, **filters):
    output = io.StringIO(newline="")
    with builder.engine.connect() as connection:
        write_csv(builder.ledger, connection, ExportFilters(**filters), output)
    return list(csv.DictReader(io.StringIO(output.getvalue(), newline="")))


@pytest.mark.parametrize(("filters", "expected_lines"), FILTERS)
def test_filters_select_same_lines_in_jsonl_and_csv(sample_ledger, filters, expected_lines):
    assert [
        (line["chain"], line["seq"]) for line in parse_lines(sample_ledger.export_lines(**filters))[2:-1]
    ] == expected_lines
    assert [(row["repository"], int(row["seq"])) for row in export_csv_rows(sample_ledger, **filters)] == expected_lines


@pytest.mark.parametrize(("filters", "expected_lines"), FILTERS)
def test_extract_verifies_only_with_its_extract_line(sample_ledger, filters, expected_lines):
    sample_ledger.rotate_key()
    texts, key = sample_ledger.export_lines(**filters), sample_ledger.get_signing_key().public_key
    result = verify_lines(texts, key)
    assert (result.line_count, len(result.filters)) == (len(expected_lines), len(filters))
    without_extract_line = [*texts[:3], *texts[4:]]
    for tampered_texts in (
        without_extract_line,
        without_extract_line[:-1],
        [*without_extract_line[:-1], sample_ledger.export_lines()[-1]],
    ):
        with pytest.raises(LedgerError):
            verify_lines(tampered_texts, key)


def test_line_removed_from_extract_is_detected(sample_ledger):
    texts = sample_ledger.export_lines(roots=("net",))
    with pytest.raises(LedgerError, match="lines were removed"):
        verify_lines([*texts[:2], *texts[3:]])


def test_extract_matches_checkpoint_only_without_gaps(sample_ledger):
    head = sample_ledger.append_line(roots=["net"])
    assert verify_lines(sample_ledger.export_lines(repos=(INFRA,)), heads=[head.hash]).matched_checkpoints == (
        (INFRA, head),
    )
    with pytest.raises(LedgerError, match="does not contain every line"):
        verify_lines(sample_ledger.export_lines(roots=("net",)), heads=[head.hash])


def test_unknown_repository_filter_raises(sample_ledger):
    with pytest.raises(LedgerError, match="no lines for the repository acme/infro"):
        sample_ledger.export_lines(repos=("acme/infro",))


def test_corrupt_row_is_exported_unchanged(sample_ledger):
    with sample_ledger.engine.begin() as connection:
        connection.exec_driver_sql(f"DROP TRIGGER {ledger_table.name}_no_update")
        connection.execute(ledger_table.update().where(ledger_table.c.kind == "plan").values(line="gone"))
    assert sample_ledger.export_lines()[2] == b"gone"
    with pytest.raises(LedgerError, match="Line 3 is bad"):
        verify_lines(sample_ledger.export_lines())
    with pytest.raises(LedgerError, match="corrupt line"):
        export_csv_rows(sample_ledger)


def test_csv_row_has_expected_columns():
    builder = LedgerBuilder()
    head = builder.append_line(
        INFRA, "act", {"summary": 'Said "yes", twice'}, roots=["a", "b"], users=["zoë"], change="pull/7"
    )
    assert export_csv_rows(builder) == [
        {
            "at": "2027-01-01T12:00:00.000000Z",
            "repository": INFRA,
            "seq": "1",
            "kind": "act",
            "change": "pull/7",
            "roots": "a, b",
            "people": "zoë",
            "summary": 'Said "yes", twice',
            "hash": head.hash,
        }
    ]


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("\t=1", "' =1"),
        ("a\r\n=1", "a  =1"),
        ("a;=1", "a;'=1"),
        ("\uff1d1", "'\uff1d1"),
        ("a = 1; b-c", "a = 1; b-c"),
    ],
)
def test_csv_cells_escape_formulas(text, cell):
    builder = LedgerBuilder()
    builder.append_line(data={"summary": text}, roots=[text], users=[text])
    [row] = export_csv_rows(builder)
    assert (row["summary"], row["roots"], row["people"]) == (cell, cell, cell)
