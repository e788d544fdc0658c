import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate


@pytest.mark.parametrize("small_thresholds", [False, True])
async def test_passes_langgraphs_conformance_suite_with_its_optional_parts(source, saver, small_thresholds):
    if small_thresholds:
        source.shrink()

    @checkpointer_test(name="graphnest")
    async def fresh_saver():
        for thread_id in [thread_id async for thread_id in source.thread_ids()]:
            await saver.adelete_thread(thread_id)
        yield saver

    results = (await validate(fresh_saver)).results

    assert {name: result.failures for name, result in results.items() if not result.passed} == {}
    assert {"prune", "copy_thread", "delete_for_runs"} <= results.keys()
