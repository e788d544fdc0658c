"""Every URL here leads to the test's own receiver, and every name is resolved by a fake."""

from ipaddress import ip_address

import pytest

from graphnest import Provider
from graphnest.testing import TestApp
from graphnest.webhooks import Resolver
from graphnest.webhooks.destinations import is_public
from tests.support.graphs import chain, echo, service
from tests.support.waiting import eventually
from tests.support.webhooks import ENV


class FakeResolver:
    """Every name is the receiver, but the first `misses` lookups find nothing."""

    def __init__(self, misses):
        self.misses = misses

    async def resolve(self, host):
        self.misses -= 1
        if self.misses >= 0:
            raise OSError("No such name.")
        return ["127.0.0.1"]


def app_allowing(hosts, misses=0, **env):
    env = {**ENV, "GRAPHNEST_WEBHOOK_ALLOWED_HOSTS": hosts, **env}
    return TestApp(service(chain(echo)), env=env).override(Provider(Resolver, use_value=FakeResolver(misses)))


async def test_loopback_is_refused_however_it_is_written(receiver):
    hosts = ["127.0.0.1", "localhost", "hooks.test", "[::ffff:127.0.0.1]", "2130706433", "127.1", "0x7f.0.0.1"]
    async with app_allowing("") as app:
        for host in hosts:
            body = {"message": "hi", "webhook": f"http://{host}:{receiver.port}/"}
            assert (await app.client.post("/generate", json=body)).status_code == 422, host
    assert not receiver.received


async def test_malformed_urls_and_passwords_are_refused(receiver):
    place = f"127.0.0.1:{receiver.port}"
    urls = ["hook", "http://", f"ftp://{place}", f"http://a:b@{place}", f"http://{place}/\r\nX: 1", "http://a..test"]
    async with app_allowing("127.0.0.1") as app:
        for url in [*urls, f"http://{place}/{'x' * 3000}", "http://127.0.0.1:99999"]:
            response = await app.client.post("/generate", json={"message": "hi", "webhook": url})
            assert response.status_code == 422 and "webhook" in response.json()["detail"], url


async def test_a_name_that_turns_private_after_the_check_gets_no_connection(receiver, caplog):
    async with app_allowing("", misses=1) as app:
        await app.generate("hi", webhook=f"http://hooks.test:{receiver.port}/")
        await eventually(lambda: "given up. The webhook's host `hooks.test` is a private" in caplog.text)
    assert not receiver.received


@pytest.mark.parametrize("allowed", ["hooks.test", "127.0.0.0/8"])
async def test_a_name_or_a_network_can_be_allowed(receiver, allowed):
    async with app_allowing(allowed) as app:
        await app.generate("hi", webhook=f"http://hooks.test:{receiver.port}/")
        await receiver.events(1)
    assert receiver.received[0].headers["Host"] == f"hooks.test:{receiver.port}"


async def test_redirects_are_not_followed(receiver, caplog):
    receiver.answers = [(307, {"Location": "/elsewhere"})]
    async with app_allowing("127.0.0.1") as app:
        await app.generate("hi", webhook=receiver.url)
        await eventually(lambda: "redirect that is not followed" in caplog.text)
    assert [each.path for each in receiver.received] == ["/hook"]


async def test_allowed_redirects_are_checked_at_each_hop(receiver, caplog):
    receiver.answers = [(307, {"Location": "/second"}), (308, {"Location": f"http://127.0.0.1:{receiver.port}/third"})]
    async with app_allowing("hooks.test", GRAPHNEST_WEBHOOK_FOLLOW_REDIRECTS="true") as app:
        await app.generate("hi", webhook=f"http://hooks.test:{receiver.port}/first")
        await eventually(lambda: "`127.0.0.1` is a private" in caplog.text)
    assert [each.path for each in receiver.received] == ["/first", "/second"]


def test_which_addresses_count_as_public():
    """This only classifies numbers. Nothing is connected to."""
    private = ["10.1.2.3", "192.168.7.7", "100.64.1.2", "169.254.7.7", "0.0.0.0", "224.0.7.7", "::1", "::", "fe80::7"]
    wrapped = ["fd12::7", "fec0::7", "::ffff:10.1.2.3", "64:ff9b::10.1.2.3", "2002:a01:203::", "::10.1.2.3"]
    assert [each for each in private + wrapped if is_public(ip_address(each))] == []
    assert all(is_public(ip_address(each)) for each in ["11.2.3.4", "2600::7", "64:ff9b::11.2.3.4"])
