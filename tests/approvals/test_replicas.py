"""Two real processes on one MongoDB, killed at the worst moments."""

import asyncio
from pathlib import Path

import httpx
import pytest

from tests.support.bank import ledger
from tests.support.people import ANN, AUTH, BOSS, As, ok, refusal
from tests.support.processes import ServiceProcess
from tests.support.waiting import eventually


def replica(url, **options):
    env = AUTH | {"GRAPHNEST_LEASE_SECONDS": 1}
    return ServiceProcess("tests.support.bank:BankModule", database_url=url, env=env, **options)


async def test_three_calls_decided_in_reverse_across_a_restart_and_a_withdrawal(mongo_url):
    async with replica(mongo_url) as one, replica(mongo_url) as two:
        asked = {}
        for where in ("tools", "nested", "withdrawn"):
            message = f"{where.replace('withdrawn', 'tools')} refund:5 refund:5000 balance:0 refund:7"
            approvals = (await As(one, ANN).say(message, thread_id=where))["approvals"]
            asked[where] = {each["payload"]["arguments"]["amount"]: each for each in approvals}
        await one.restart()

        for where in ("tools", "nested"):
            ok(await As(two, BOSS).decide(asked[where][7], arguments={"amount": 6}))
            await As(one, ANN).thread("interrupted", where)
            ok(await As(one, BOSS).decide(asked[where][5000], "rejected", feedback="Too much."))
            ok(await As(two, BOSS).decide(asked[where][5]))
            five, big, balance, seven = (await As(one, ANN).texts(where))[-1].split(" | ")
            assert (five, balance, seven) == ("refunded 5", "plenty", "refunded 6")
            assert "rejected" in big
            assert "Too much." in big

        ann = As(two, ANN)
        await ann.say("hello", thread_id="withdrawn", on_waiting="withdraw")
        *results, hello, _ = ok(await ann.get("/threads/withdrawn/state"))["values"]["messages"][2:]
        assert [(each["tool_call_id"], each["status"]) for each in results] == [
            ("call0", "error"),
            ("call1", "error"),
            ("call2", "success"),
            ("call3", "error"),
        ]
        assert (results[2]["content"], hello["content"]) == ("plenty", "hello")
        assert refusal(await As(one, BOSS).decide(asked["withdrawn"][5])) == (409, "already_decided")
    assert ledger() == [["balance", "ann"]] * 3 + [["refund", 6, "ann"], ["refund", 5, "ann"]] * 2


async def test_a_crash_just_after_a_decision_still_resumes_the_run(mongo_url):
    async with replica(mongo_url, overrides="tests.support.bank:FRAGILE") as one, replica(mongo_url) as two:
        (approval,) = (await As(one, ANN).say("tools refund:5"))["approvals"]
        with pytest.raises(httpx.TransportError):
            await As(one, BOSS).decide(approval)
        assert (await As(two, ANN).texts())[-1] == "refunded 5"
    assert ledger() == [["refund", 5, "ann"]]


async def test_a_crash_inside_approved_work_or_a_handler_repeats_no_call_and_passes_no_question(mongo_url):
    async with replica(mongo_url) as one:
        ann, boss = As(one, ANN), As(one, BOSS)
        (button,) = (await ann.say("buy", thread_id="shop"))["buttons"]
        Path("hold").touch()
        ok(await boss.decide((await ann.say("tools refund:5", thread_id="refund"))["approvals"][0]))
        ok(await boss.decide((await ann.say("twice", thread_id="twice"))["approvals"][0]))
        click = asyncio.create_task(ann.click(button))
        await eventually(lambda: len(ledger()) == 3)

        async with replica(mongo_url) as two:
            ann, boss = As(two, ANN), As(two, BOSS)
            assert refusal(await ann.click(button)) == (409, "click_in_progress")
            one.kill()
            Path("hold").unlink()
            await asyncio.gather(click, return_exceptions=True)

            assert "Check whether it took effect" in (await ann.texts("refund"))[-1]
            await ann.thread("interrupted", "twice")
            (second,) = await boss.inbox(status="pending")
            assert second["payload"] == "second"
            ok(await boss.decide(second, "rejected"))
            assert (await ann.texts("twice"))[-1] == "approved rejected"
            assert refusal(await ann.click(button)) == (409, "outcome_unknown")
    assert [ledger().count(line) for line in (["refund", 5, "ann"], ["pay", "ann"])] == [1, 1]
