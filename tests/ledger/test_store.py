from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta, timezone
from decimal import Decimal
from functools import reduce
from threading import Barrier

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from ledger.store import Ledger, LedgerError, ledger_table
from tests.support.builders.ledger_builder import (
    INFRA,
    SECRET,
    START_TIME,
    WEB,
    LedgerBuilder,
    parse_lines,
    verify_lines,
)

MAX_SAFE_INTEGER = 2**53 - 1
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-MAX_SAFE_INTEGER, MAX_SAFE_INTEGER)
    | st.floats(-MAX_SAFE_INTEGER, MAX_SAFE_INTEGER)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def test_each_repository_has_its_own_chain(empty_ledger):
    first_head, other_head, second_head = (
        empty_ledger.append_line(INFRA),
        empty_ledger.append_line(WEB),
        empty_ledger.append_line(INFRA, data={"text": "\0\u2028é"}),
    )
    assert (first_head.seq, other_head.seq, second_head.seq) == (1, 1, 2)
    line = parse_lines(empty_ledger.export_lines())[2]
    assert (line["prev"], line["hash"], line["format"], line["data"]) == (
        first_head.hash,
        second_head.hash,
        1,
        {"text": "\0\u2028é"},
    )
    with empty_ledger.engine.connect() as connection:
        assert empty_ledger.ledger.get_head(connection, INFRA) == second_head
        assert empty_ledger.ledger.get_head(connection, "gitea:acme/other") is None


def test_line_rolls_back_with_the_callers_transaction(empty_ledger):
    with empty_ledger.engine.connect() as connection:
        empty_ledger.ledger.append_line(connection, INFRA, "plan", {}, timestamp=START_TIME)
        connection.rollback()
    assert empty_ledger.append_line().seq == 1
    assert verify_lines(empty_ledger.export_lines(), empty_ledger.get_signing_key().public_key).line_count == 1


def test_database_rejects_update_and_delete(empty_ledger):
    original_export = empty_ledger.add_sample_lines().export_lines()
    bulk_statements = {
        "sqlite": f"INSERT OR REPLACE INTO {ledger_table.name} SELECT * FROM {ledger_table.name}",
        "postgresql": f"TRUNCATE {ledger_table.name}",
    }
    for statement in (
        ledger_table.update().values(line="{}"),
        ledger_table.delete(),
        sa.text(bulk_statements[empty_ledger.engine.name]),
    ):
        with pytest.raises(sa.exc.DBAPIError, match="append-only"), empty_ledger.engine.begin() as connection:
            connection.execute(statement)
    assert empty_ledger.export_lines() == original_export


def test_concurrent_appends_and_rotations_verify_from_empty_ledger(empty_ledger):
    barrier = Barrier(6)

    def run_worker(worker_index):
        replica = LedgerBuilder(empty_ledger.engine, Ledger(SECRET))
        barrier.wait()
        for _ in range(12):
            replica.rotate_key() if worker_index == 0 else replica.append_line([INFRA, WEB][worker_index % 2])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(run_worker, range(6)))
    result = verify_lines(empty_ledger.export_lines(), empty_ledger.get_signing_key().public_key)
    assert {chain: head.seq for chain, head in result.heads.items()} == {INFRA: 24, WEB: 36}
    assert len(result.keys.keys) == 13


def test_read_lines_ignores_concurrent_appends(empty_ledger):
    empty_ledger.add_sample_lines()
    with empty_ledger.engine.connect() as connection:
        texts = empty_ledger.ledger.read_lines(connection, empty_ledger.ledger.list_heads(connection))
        empty_ledger.rotate_key()
        empty_ledger.append_line()
        assert verify_lines(texts, is_export=False).line_count == 6


@pytest.mark.parametrize("empty_ledger", ["postgresql"], indirect=True)
def test_repeatable_read_transaction_is_rejected(empty_ledger):
    with pytest.raises(LedgerError, match="READ COMMITTED"):
        LedgerBuilder(empty_ledger.engine.execution_options(isolation_level="REPEATABLE READ")).append_line()


def test_append_uses_key_rotated_by_other_replica(empty_ledger):
    empty_ledger.append_line()
    old_key, new_key = (
        empty_ledger.get_signing_key().public_key,
        LedgerBuilder(empty_ledger.engine, Ledger(SECRET)).rotate_key(),
    )
    empty_ledger.append_line()
    assert [line["key"] for line in parse_lines(empty_ledger.export_lines()) if line["chain"] == INFRA] == [
        old_key,
        new_key,
    ]
    assert old_key != new_key


def test_check_master_secret_records_first_key_once():
    builder = LedgerBuilder()
    for _ in range(2):
        with builder.engine.begin() as connection:
            builder.ledger.check_master_secret(connection)
    assert [line["kind"] for line in parse_lines(builder.export_lines())] == ["key", "export"]


def test_other_master_secret_is_rejected(sample_ledger):
    original_export, other_builder = (
        sample_ledger.export_lines(),
        LedgerBuilder(sample_ledger.engine, Ledger(b"another secret")),
    )
    with pytest.raises(LedgerError, match="master secret is not the one"), sample_ledger.engine.begin() as connection:
        other_builder.ledger.check_master_secret(connection)
    for operation in (other_builder.append_line, other_builder.rotate_key):
        with pytest.raises(LedgerError, match="master secret is not the one"):
            operation()
    assert sample_ledger.export_lines() == original_export


def test_append_raises_if_keys_chain_is_missing(sample_ledger):
    with sample_ledger.engine.begin() as connection:
        connection.exec_driver_sql(f"DROP TRIGGER {ledger_table.name}_no_delete")
        connection.execute(ledger_table.delete().where(ledger_table.c.chain == "keys"))
    with pytest.raises(LedgerError, match="no record of its signing keys"):
        sample_ledger.append_line()


@pytest.mark.parametrize(
    "value",
    [2**53, 1e20, float("nan"), float("inf"), "\ud800", {"\ud800": 1}, {1: "a"}, b"x", {"a"}, Decimal(1), START_TIME],
    ids=ascii,
)
def test_data_without_exact_json_encoding_is_rejected(value):
    builder = LedgerBuilder()
    with pytest.raises(LedgerError, match="cannot be recorded"):
        builder.append_line(data={"value": value})
    assert builder.append_line().seq == 1


def test_nesting_verifies_up_to_depth_limit():
    builder = LedgerBuilder()
    builder.append_line(data={"deep": reduce(lambda inner, _: [inner], range(199), 0)})
    assert verify_lines(builder.export_lines()).line_count == 1
    with pytest.raises(LedgerError, match="nested more than 200 deep"):
        builder.append_line(data={"deep": reduce(lambda inner, _: [inner], range(200), 0)})


def test_invalid_arguments_are_rejected(sample_ledger):
    with pytest.raises(LedgerError, match="secret is empty"):
        Ledger(b"")
    with pytest.raises(LedgerError, match="reserved"):
        sample_ledger.append_line("keys")
    with pytest.raises(LedgerError, match="not one string"):
        sample_ledger.append_line(roots="app")
    with pytest.raises(LedgerError, match="time zone"), sample_ledger.engine.begin() as connection:
        sample_ledger.ledger.append_line(connection, INFRA, "plan", {}, timestamp=START_TIME.replace(tzinfo=None))


def test_times_are_recorded_in_utc():
    builder = LedgerBuilder()
    with builder.engine.begin() as connection:
        builder.ledger.append_line(
            connection, INFRA, "plan", {}, timestamp=START_TIME.astimezone(timezone(timedelta(hours=9)))
        )
    assert parse_lines(builder.export_lines())[1]["at"] == "2027-01-01T12:00:00.000000Z"


@given(st.dictionaries(st.text(), json_values, max_size=4))
def test_json_data_round_trips(data):
    builder, replayed_data = LedgerBuilder(), {}
    builder.append_line(data=data)
    verify_lines(builder.export_lines(), builder.get_signing_key().public_key, replay=replayed_data.__setitem__)
    assert replayed_data["plan"] == data
