"""The socket that `serve` listens on."""

import errno
import socket

from rwkv_web.errors import RwkvError

DEFAULT_HOST = "127.0.0.1"


def listen(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 takes any free port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise RwkvError(_explain(error, host, port)) from None
    # Connections inherit this. Without it, a small reply can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket, host: str = DEFAULT_HOST) -> str:
    """The URL of the server's root."""
    port = listener.getsockname()[1]
    if ":" in host:
        return f"http://[{host}]:{port}/"
    return f"http://{host}:{port}/"


def _explain(error: OSError, host: str, port: int) -> str:
    if isinstance(error, socket.gaierror) or error.errno == errno.EADDRNOTAVAIL:
        return f"{host} is not an address of this computer. Check --host."
    if error.errno == errno.EADDRINUSE:
        return f"Port {port} is in use. Choose another with --port."
    return f"Port {port} failed: {error.strerror}. Choose another with --port."
