from bench.simulation.model import AuthorizationModel, Change
from bench.simulation.scenario import Scenario
from tests.support.forge_fixtures import run_on_forges


@run_on_forges("github")
async def test_short_simulation_violates_no_property(harness):
    counts = await Scenario(harness, seed=1).run_simulation(change_count=14)
    assert counts["reviews"] > 0
    assert counts["wave approvals"] > 0


def test_model_authorizes_earlier_code_only_when_someone_else_approves():
    earlier_change, later_change = (Change(author, author, frozenset(["dev"]), None) for author in ("ann", "bob"))
    model = AuthorizationModel([earlier_change, later_change])
    model.record_approval(later_change, "ann", {"dev"})
    assert model.list_unauthorized_runs("dev ann\ndev bob\n") == ["dev ann"]
    model.record_approval(later_change, "cat", {"dev"})
    assert model.list_unauthorized_runs("dev ann\ndev bob\n") == []
