from hypothesis import given, settings
from hypothesis import strategies as st

from bot.core.config.model import Stage
from bot.core.roots.waves import WaveConstraints, arrange_waves, find_strictest_gate

STAGES = (
    Stage(name="dev", targets=("dev/**",), gate="never"),
    Stage(name="prod", targets=("prod/**",), gate="manual", canary=("prod/canary*",)),
)
NAMES = ["dev/a", "dev/b", "prod/canary", "prod/canary2", "prod/a", "prod/b", "x", "y"]
GRAPHS = st.dictionaries(st.sampled_from(NAMES), st.sets(st.sampled_from(NAMES), max_size=3))


def arrange_graph(prerequisites, stages=STAGES):
    return arrange_waves(
        {name: WaveConstraints((name,), frozenset(upstreams)) for name, upstreams in prerequisites.items()}, stages
    )


def summarize_waves(prerequisites):
    return [(wave.stage, wave.tier, *wave.roots) for wave in arrange_graph(prerequisites)]


def test_waves_follow_stage_and_canary_order_with_unstaged_roots_last():
    prerequisites = {"dev/a": ["x"], "prod/canary": [], "prod/a": [], "prod/b": ["prod/a", "absent"], "x": [], "y": []}
    assert summarize_waves(prerequisites) == [
        ("dev", 0, "x"),
        ("dev", 0, "dev/a"),
        ("prod", 1, "prod/canary"),
        ("prod", 2, "prod/a"),
        ("prod", 2, "prod/b"),
        (None, 3, "y"),
    ]


def test_dependency_only_delays_a_root():
    prerequisites = {"dev/a": ["x"], "x": ["prod/a"], "dev/b": [], "prod/a": []}
    assert summarize_waves(prerequisites) == [
        ("dev", 0, "dev/b"),
        ("prod", 1, "prod/a"),
        ("prod", 1, "x"),
        ("prod", 1, "dev/a"),
    ]


def test_moved_root_uses_later_stage_and_specific_stage_overrides_catch_all():
    stages = (*STAGES, Stage(name="rest", targets=("**",)))
    constraints = {"moved": WaveConstraints(("dev/a", "prod/a")), "named": WaveConstraints(("dev/b", "app"))}
    assert [(wave.stage, *wave.roots) for wave in arrange_waves(constraints, stages)] == [
        ("dev", "named"),
        ("prod", "moved"),
    ]


def test_strictest_gate_over_aliases_applies():
    assert find_strictest_gate([("dev/a",), ("prod/a",)], STAGES) == "manual"
    assert find_strictest_gate([], STAGES) == "always"
    assert find_strictest_gate([("dev/a", "app")], STAGES) == "never"
    assert find_strictest_gate([("dev/a", "app"), ("app", "app")], STAGES) == "always"


@settings(max_examples=200)
@given(GRAPHS)
def test_each_root_is_in_one_wave_regardless_of_input_order(prerequisites):
    arranged_waves = arrange_graph(prerequisites)
    assert sorted(name for wave in arranged_waves for name in wave.roots) == sorted(prerequisites)
    assert [wave.tier for wave in arranged_waves] == sorted(wave.tier for wave in arranged_waves)
    assert arranged_waves == arrange_graph(dict(reversed(prerequisites.items())))


@settings(max_examples=200)
@given(GRAPHS, st.permutations(NAMES))
def test_acyclic_roots_follow_prerequisites_and_stage_order(graph, order):
    prerequisites = {
        name: {upstream for upstream in upstreams if upstream in graph and order.index(upstream) < order.index(name)}
        for name, upstreams in graph.items()
    }
    arranged_waves = arrange_graph(prerequisites)
    wave_indexes = {name: index for index, wave in enumerate(arranged_waves) for name in wave.roots}
    tiers = {name: arranged_waves[wave_indexes[name]].tier for name in prerequisites}
    stage_ranks = {name: 0 if "dev" in name else 1 if "canary" in name else 2 for name in prerequisites if "/" in name}
    for name, upstreams in prerequisites.items():
        assert all(wave_indexes[upstream] < wave_indexes[name] for upstream in upstreams)
        if wave_indexes[name] and arranged_waves[wave_indexes[name] - 1].tier == tiers[name]:
            assert any(wave_indexes[upstream] == wave_indexes[name] - 1 for upstream in upstreams)
    for earlier_root in (name for name in stage_ranks if not prerequisites[name]):
        assert all(
            tiers[earlier_root] < tiers[later_root]
            for later_root in stage_ranks
            if stage_ranks[later_root] > stage_ranks[earlier_root]
        )
