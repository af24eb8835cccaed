"""A WebSocket to a server, with its failures in the user's words."""

import logging
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from websockets.exceptions import ConnectionClosed, InvalidStatus, InvalidURI, WebSocketException
from websockets.sync.client import ClientConnection, connect

from headwater.connectors.failures import RefusedError, UnavailableError
from headwater.connectors.web.endpoint import Endpoint
from headwater.net.http import RequestError, place_of

_QUIET = logging.Logger("websockets", logging.CRITICAL)


@contextmanager
def opened(endpoint: Endpoint, url: str, headers: Mapping[str, str], largest: int) -> Iterator[ClientConnection]:
    options: dict[str, Any] = {"additional_headers": headers, "max_size": largest, "logger": _QUIET, "close_timeout": 1}
    try:
        if endpoint.fenced:  # given a socket, it follows no redirect
            options["sock"] = socket.create_connection(place_of(url), 10)
        with connect(url, ssl=endpoint.tls, **options) as connection:
            yield connection
    except InvalidStatus as error:
        status = error.response.status_code
        raise endpoint.explained(RequestError(f"it answered {status} to a WebSocket's request", 0, status)) from None
    except ssl.SSLCertVerificationError as error:
        raise RefusedError(f"{endpoint.host} has a certificate that is not trusted: {error.verify_message}") from None
    except InvalidURI as error:
        raise RefusedError(f"the `url` cannot be used: {error.msg}") from None
    except ConnectionClosed as error:
        cause = getattr(error.rcvd or error.sent, "reason", "")
        raise UnavailableError(f"the connection to {endpoint.host} was lost" + f": {cause}" * bool(cause)) from None
    except TimeoutError:
        raise UnavailableError(f"{endpoint.host} did not answer in time") from None
    except (OSError, WebSocketException) as error:
        raise UnavailableError(f"{endpoint.host} cannot be reached: {getattr(error, 'strerror', 0) or error}") from None
