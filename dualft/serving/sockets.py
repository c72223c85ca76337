"""The server's socket, which is bound before the model is loaded and starts listening afterward."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dualft.errors import OptionError

MAX_PORT = 65535


def _enable_address_reuse(server_socket: socket.socket) -> None:
    """Let a server restart while old connections are in TIME_WAIT.

    On Windows, SO_REUSEADDR would instead let it bind a port that another server is using.
    """
    if os.name == "posix":
        server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)


def _bind_address(server_socket: socket.socket, address: tuple) -> None:
    """Bind without SO_REUSEADDR if possible: with it, a second server can bind too until this one listens."""
    try:
        server_socket.bind(address)
    except OSError:
        _enable_address_reuse(server_socket)
        server_socket.bind(address)


def _resolve_address(host: str, port: int) -> tuple[socket.AddressFamily, tuple]:
    """Return the family and the socket address of `host`, preferring IPv4."""
    address_infos = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    addresses = [(family, address) for family, _, _, _, address in address_infos]
    for family, address in addresses:
        if family == socket.AF_INET:
            return family, address
    return addresses[0]


@contextmanager
def bind_socket(host: str, port: int) -> Iterator[socket.socket]:
    """Yield a socket that reserves `port` and refuses connections until `start_listening` is called."""
    if not 0 <= port <= MAX_PORT:
        raise OptionError(f"--port must be from 0 to {MAX_PORT}, not {port}")
    with ExitStack() as stack:
        try:
            family, address = _resolve_address(host, port)
            # asyncio disables Nagle's algorithm only if the socket's protocol is explicitly IPPROTO_TCP.
            server_socket = stack.enter_context(socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP))
            _bind_address(server_socket, address)
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise OptionError(
                f"cannot listen on --host {host} --port {port}: {cause}. Choose another host or port."
            ) from None
        yield server_socket


def start_listening(server_socket: socket.socket) -> str:
    """Start accepting connections on a bound socket, and return its URL."""
    _enable_address_reuse(server_socket)
    server_socket.listen()
    host, port = server_socket.getsockname()[:2]
    if server_socket.family == socket.AF_INET6:
        return f"http://[{host}]:{port}"
    return f"http://{host}:{port}"
