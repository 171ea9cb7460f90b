"""The socket, and the course of the process from start to SIGTERM."""

import asyncio
import gc
import ipaddress
import resource
import signal
import socket
from contextlib import suppress

import uvicorn

from rubricate.core import SettingsError, logger
from rubricate.scoring.remote import TOKEN_VARIABLE
from rubricate.service.app import service_app
from rubricate.service.service import Service

_BACKLOG = 4096
_IDLE_SECONDS = 75
# For a client that stalls in the middle of its body, or does not read its answer.
_SECONDS_FOR_CONNECTIONS = 10
# Each waiting request holds hundreds of objects. At Python's usual 700, the collector walks them again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def listen(host: str, port: int, token: str) -> socket.socket:
    """Returns a listening socket. Without a token, it refuses any address that other machines can reach."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (token or ipaddress.ip_address(address[0]).is_loopback):
            raise SettingsError(f"other machines can reach {host}, so set {TOKEN_VARIABLE} to a secret")
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"cannot listen on {host!r}, port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_until_stopped(service: Service, listener: socket.socket, host: str, max_body: int, token: str) -> None:
    """Serves on `listener` until SIGTERM or SIGINT, and returns once the work in flight is done.

    `max_body` is the most bytes in a request's body, and `token` the secret that clients must send, or "" for none.
    """
    address, port, *_ = listener.getsockname()
    if ":" in address:
        address = f"[{address}]"
    # Every waiting sample holds a connection, and the usual limit of 1,024 is a fraction of one step.
    with suppress(ValueError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    config = uvicorn.Config(
        service_app(service, max_body, token, [host, address]),
        log_level="warning",
        lifespan="off",
        ws="none",
        backlog=_BACKLOG,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_SECONDS_FOR_CONNECTIONS,
    )
    server = _Server(config, service)
    # uvicorn raises the signal again once it has stopped, and the run must still be closed.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, server.handle_exit)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    logger.info("Serving on http://%s:%d", address, port)
    server.run([listener])


class _Server(uvicorn.Server):
    """A uvicorn server that lets the service finish its judging before it shuts down."""

    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stops taking requests, gives up the groups that are not whole, and waits for the judging under way to end."""
        logger.info("Finishing the work in flight. Ctrl-C ends it now.")
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        self._service.gatherer.stop()
        # Here and not in uvicorn's own wait, which has a limit, because judging may take longer than that.
        while not (self.force_exit or self._service.is_idle):
            await asyncio.sleep(0.1)
        await super().shutdown(sockets)
