"""Reads facts from a saved plan file that `show -json` omits."""

import io
import zipfile

import msgspec

from bot.runner.planners.base import MAX_PLAN_BYTES


class _PriorState(msgspec.Struct):
    lineage: str = ""
    resources: list[msgspec.Raw] = []


def read_lineage(plan_bytes: bytes) -> str | None:
    """Return the lineage of the state that the plan starts from, or None if it is empty or the plan is encrypted."""
    try:
        with zipfile.ZipFile(io.BytesIO(plan_bytes)) as archive, archive.open("tfstate") as file:
            state = msgspec.json.decode(file.read(MAX_PLAN_BYTES), type=_PriorState)
    except zipfile.BadZipFile, KeyError, msgspec.DecodeError:
        return None
    return state.lineage[:100] if state.lineage and state.resources else None
