"""Loopback ports for servers that must be told theirs before they start."""

import socket


def free_port() -> int:
    """A loopback port that nothing listens on, and that the system will not hand out again for about a minute."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        # Closing the accepted end first leaves the port in TIME_WAIT. That keeps parallel tests from being given it,
        # while a server that sets SO_REUSEADDR, as all of ours do, can still bind it.
        with socket.create_connection(address):
            listener.accept()[0].close()
        return int(address[1])
