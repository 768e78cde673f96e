"""Who may call a server under TLS: a client with a current certificate of a current authority."""

import asyncio
import base64
import inspect
import time
from collections.abc import Awaitable, Callable, Hashable
from logging import ERROR
from pathlib import Path
from typing import Any

import grpc
from cryptography import x509

from edge_runtime.errors import ServerError
from edge_runtime.server.clients import Context
from edge_runtime.server.telemetry import log_event
from edge_runtime.wire import CERTIFICATE_HEADER
from edge_runtime.wire.tls import Credentials, read_credentials, require_current

_CALL_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")


def rotating_credentials(folder: Path) -> grpc.ServerCredentials:
    """Credentials that follow the folder: each new connection sees what it holds then."""
    current = read_credentials(folder)
    has_lapsed = False

    def fetch() -> grpc.ServerCertificateConfiguration | None:
        """A new configuration has new ticket keys, so no earlier session resumes.

        But gRPC can crash where handshakes overlap one, so it is None unless trust has changed.
        """
        nonlocal current, has_lapsed
        try:
            if (latest := read_credentials(folder)) != current:
                require_current(folder, latest)
                log_event("tls_rotated", "using the new certificates in {folder}", folder=folder)
                current, has_lapsed = latest, False
                return _configuration(current)
        except ServerError as error:
            log_event("tls_refused", "keeping the old certificates: {error}", ERROR, error=error)
        if has_lapsed:
            return None
        try:
            require_current(folder, current)
        except ServerError:
            has_lapsed = True
            return _configuration(current)
        return None

    return grpc.dynamic_ssl_server_credentials(
        _configuration(current),
        fetch,  # type: ignore[arg-type]  # the stubs leave out the None that gRPC takes
        require_client_authentication=True,
    )


def _configuration(credentials: Credentials) -> grpc.ServerCertificateConfiguration:
    pair = (credentials.key, credentials.certificate)
    return grpc.ssl_server_certificate_configuration([pair], credentials.authority)


class ExpiryGuard(grpc.aio.ServerInterceptor):
    """Ends every call of every service when its client's certificate expires."""

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None:
            return None
        [kind] = [kind for kind in _CALL_KINDS if getattr(handler, kind)]
        return getattr(grpc, f"{kind}_rpc_method_handler")(
            _until_expiry(getattr(handler, kind)),
            handler.request_deserializer,
            handler.response_serializer,
        )


def forwarded_names(header: str | bytes) -> Hashable:
    """Those of the certificate that a proxy has passed on. They outlast its renewal."""
    certificate = _forwarded(header)
    extensions = (extension.value for extension in certificate.extensions)
    alternatives = tuple(own for own in extensions if isinstance(own, x509.SubjectAlternativeName))
    return certificate.subject, alternatives


def _forwarded(header: str | bytes) -> x509.Certificate:
    return x509.load_der_x509_certificate(base64.b64decode(header))


def _until_expiry(method: Callable[[Any, Context], Any]) -> Callable[[Any, Context], Any]:
    async def answer(request: object, context: Context) -> object:
        if not inspect.isasyncgenfunction(method):
            return await method(request, context)
        async for response in method(request, context):
            await context.write(response)
        return None

    async def guarded(request: object, context: Context) -> object:
        [pem] = context.auth_context()["x509_pem_cert"]
        shown = [x509.load_pem_x509_certificate(pem)]
        if forwarded := dict(context.invocation_metadata() or ()).get(CERTIFICATE_HEADER):
            try:
                shown.append(_forwarded(forwarded))
            except ValueError:
                message = f"`{CERTIFICATE_HEADER}` holds no certificate"
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, message)
        expiry = min(certificate.not_valid_after_utc for certificate in shown).timestamp()
        try:
            return await asyncio.wait_for(answer(request, context), expiry - time.time())
        except asyncio.TimeoutError:
            # As for a failed handshake. A client then connects again, with a renewed certificate.
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the client's certificate has expired")

    return guarded
