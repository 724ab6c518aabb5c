"""Serving HTTPS on a socket that someone else has opened."""

import socket
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web

MAX_BODY = 3 << 20


async def serve(
    listener: socket.socket, handler: Callable[[web.Request], Awaitable[web.StreamResponse]], own: Path, trusted: Path
) -> web.AppRunner:
    """A client may show a certificate, which must then be signed by `trusted`."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=trusted)
    context.load_cert_chain(own)
    context.verify_mode = ssl.CERT_OPTIONAL
    application = web.Application(client_max_size=MAX_BODY)
    application.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=context).start()
    return runner
