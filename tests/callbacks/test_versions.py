"""`/versions` counts the replies whose buttons still need their version."""

from graphnest.callbacks import CallbackResult
from graphnest.testing import TestApp
from tests.callbacks.test_buttons import offered, shop
from tests.support.graphs import service
from tests.support.people import ANN, AUTH, BOB, As, ok
from tests.support.waiting import eventually


async def live(app, headers=None):
    return [each.get("buttons") for each in ok(await As(app, headers or {}).get("/versions"))["versions"]]


async def test_a_reply_counts_until_its_last_button_is_spent_or_erased(database_url):
    async def choice(buttons):
        for text, group in [("Yes", "choice"), ("No", "choice"), ("Tip", None)]:
            await buttons.create("pay", text=text, group=group)

    async def handle(context):
        return CallbackResult(context.platform != "declined")

    root = service(shop(handle, choice), shop(version="2.0.0"), default="1")
    async with TestApp(root, database_url=database_url, env=AUTH) as app:
        ann = As(app, ANN)
        yes, _, tip = (await ann.say("buy"))["buttons"]
        await As(app, BOB).say("buy")
        assert (await live(app), await live(app, ANN)) == ([2, 0], [None, None])
        for button, platform, left in [(tip, "web", 2), (yes, "declined", 2), (yes, "web", 1)]:
            ok(await ann.click(button, platform=platform))
            assert await live(app) == [left, 0]
        await app.client.delete("/threads/t", headers=BOB)
        assert await live(app) == [0, 0]


async def test_a_repeatable_button_counts_until_it_is_disabled():
    async def handle(context):
        return CallbackResult(True, patch={"disable_buttons": context.platform == "last"})

    async with offered(shop(handle, lambda buttons: buttons.create("pay", repeatable=True))) as (app, ann, (button,)):
        for platform, left in [("first", 1), ("last", 0)]:
            ok(await ann.click(button, platform=platform))
            assert await live(app) == [left]


async def test_expired_buttons_stop_counting():
    lifetimes = [3600, 0.001]

    async with offered(shop(node=lambda buttons: buttons.create("pay", expires_in=lifetimes.pop()))) as (app, ann, _):
        await ann.say("buy")

        async def only_the_later_one():
            return await live(app) == [1]

        await eventually(only_the_later_one)
