import signal
import socket

import psutil

from tests.support.commands import SERVICE, answer, started
from tests.support.ports import free_port
from tests.support.waiting import wait_until


def two_free_ports():
    while True:
        port = free_port()
        with socket.socket() as neighbour:
            if neighbour.connect_ex(("127.0.0.1", port + 1)):
                return port


def test_dev_serves_all_services_survives_a_syntax_error_and_stops_them(write):
    write("shop.py", SERVICE)
    write("desk.py", SERVICE.replace('"shop"', '"desk"').replace("ASKS = False", "ASKS = True"))
    write("pyproject.toml", '[tool.graphnest]\nservices = {shop = "shop:ShopModule", desk = "desk:ShopModule"}')
    port = two_free_ports()

    with started("dev", "--port", port) as dev:
        assert wait_until(lambda: answer(port), 90) == "first"
        assert "[offline model]" in wait_until(lambda: answer(port + 1), 90)
        assert f"desk | http://127.0.0.1:{port + 1}   console: http://127.0.0.1:{port + 1}/console" in dev.log()

        write("shop.py", SERVICE + "def broken(:")
        wait_until(lambda: "shop | Stopped with status 1" in dev.log(), 90)
        assert "shop | SyntaxError" in dev.log()

        write("shop.py", SERVICE.replace('"first"', '"again"'))
        assert wait_until(lambda: answer(port), 90) == "again"

        children = psutil.Process(dev.pid).children()
        dev.send_signal(signal.SIGINT)
        assert dev.wait(60) == 0

    assert len(children) == 2
    assert not any(child.is_running() for child in children)


def test_dev_refuses_a_port_that_is_taken(write):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        started("dev", "a:B", "--port", taken.getsockname()[1]) as dev,
    ):
        assert dev.wait(60) == 1
        assert "Choose another `--port`" in dev.log()
