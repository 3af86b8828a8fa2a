"""Reach Temporal, and put its failures in plain words."""

import functools
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from pinfold.base.errors import ConfigError, PinfoldError
from pinfold.settings.fleet import Fleet
from pinfold.settings.secrets import StoreRedactor, load_secrets
from pinfold_sandbox.furnishings import account_name

PATIENCE = timedelta(seconds=20)


@functools.cache
def _runtime() -> Runtime:
    return Runtime(telemetry=TelemetryConfig(logging=None))  # its log would repeat every error, at length


def identity() -> str:
    return f"{account_name()}@{socket.gethostname()}"


async def connect(fleet: Fleet) -> Client:
    tls, api_key = _tls(fleet), _secret(fleet.api_key_secret, "api_key_secret")
    if api_key and not (tls or fleet.on_loopback):
        raise ConfigError("the API key would cross the network in the clear; remove `tls = false` from fleet.toml")
    if api_key and not re.fullmatch(r"[!-~]+", api_key):
        raise ConfigError(f"the secret {fleet.api_key_secret} is not an API key, which is one word; set it again")
    try:
        return await Client.connect(
            fleet.temporal,
            namespace=fleet.namespace,
            api_key=api_key,
            tls=tls,
            identity=identity(),
            runtime=_runtime(),
            connect_timeout=timedelta(seconds=10),
        )
    except (RuntimeError, ValueError) as error:
        raise PinfoldError(
            f"cannot reach Temporal at {fleet.temporal} {'with' if tls else 'without'} TLS: {_gist(error)}; "
            "check that it is running, and the address, TLS and API key in fleet.toml"
        ) from None


@contextmanager
def explained(fleet: Fleet) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        denied = error.status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
        remedy = "check api_key_secret in fleet.toml" if denied else "check the server and the namespace, and try again"
        raise PinfoldError(f"Temporal at {fleet.temporal} failed: {_gist(error).rstrip('.')}; {remedy}") from None


def _gist(error: Exception) -> str:
    """The library prints its chain of errors as Rust does. The innermost message is the cause."""
    text = StoreRedactor().text(str(error))
    causes = re.findall(
        r'(?:message|error): "([^"]+)"|((?:InvalidCertificate|AlertReceived|InvalidMessage)\(\w+\)?)', text
    )
    return ("".join(causes[-1]) if causes else text)[:300]


def _tls(fleet: Fleet) -> TLSConfig | bool:
    is_set_up = any((fleet.tls_ca, fleet.tls_server_name, fleet.tls_certificate, fleet.tls_key_secret))
    if fleet.tls is False and is_set_up:
        raise ConfigError("fleet.toml has `tls = false` and other TLS settings; remove one or the others")
    if bool(fleet.tls_certificate) != bool(fleet.tls_key_secret):
        raise ConfigError("a client certificate needs both tls_certificate and tls_key_secret; set both in fleet.toml")
    if fleet.tls is False or (fleet.tls is None and fleet.on_loopback and not is_set_up):
        return False
    key = _secret(fleet.tls_key_secret, "tls_key_secret")
    return TLSConfig(
        server_root_ca_cert=_file(fleet.tls_ca, "tls_ca"),
        domain=fleet.tls_server_name or None,
        client_cert=_file(fleet.tls_certificate, "tls_certificate"),
        client_private_key=key.encode() if key else None,
    )


def _file(path: str, setting: str) -> bytes | None:
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}; correct {setting} in fleet.toml") from None


def _secret(name: str, setting: str) -> str | None:
    if not name:
        return None
    if (value := load_secrets().get(name)) is None:
        raise ConfigError(f"{setting} in fleet.toml names a secret that is not set; run `pinfold secret set {name}`")
    return value.strip()
