"""The environment of a program that works under a token."""

import contextlib
import os
import re
import ssl
import tempfile
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from ._lease import Lease
from ._relay import Relay

PROXY = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "CARGO_HTTP_PROXY"]
REPLACE_ROOTS = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "npm_config_cafile",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
    "CODEX_CA_CERTIFICATE",
]
LOOPBACK = ["localhost", "127.0.0.1", "::1"]
# What would let the program act as the agent, or as a person, or go round the relay.
WITHHELD = re.compile(r"KEYLEASH_|ACTIONS_ID_TOKEN_REQUEST_|ALL_PROXY$", re.IGNORECASE)


def inherited(base: Mapping[str, str], secret: str | None) -> dict[str, str]:
    return {
        name: value
        for name, value in base.items()
        if not WITHHELD.match(name) and not (secret and secret in value)
    }


def provide(lease: Lease) -> dict[str, str]:
    """Starts a relay and writes the files that the variables name. All go when the lease closes."""
    services, ca = lease.gateway.describe(lease.token())["services"], lease.gateway.ca()
    folder = Path(lease.on_close.enter_context(tempfile.TemporaryDirectory(prefix="keyleash-")))
    relay = lease.on_close.enter_context(contextlib.closing(Relay(lease)))

    roots = ssl.get_default_verify_paths().cafile
    bundle = folder / "bundle.pem"
    bundle.write_bytes(ca.encode() + (Path(roots).read_bytes() if roots else b""))

    def publish(token: str) -> None:
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as fresh:
            fresh.write(token)
        os.replace(fresh.name, folder / "token")

    lease.on_renewal = publish
    lease.on_close.callback(setattr, lease, "on_renewal", None)
    publish(lease.held)

    hosts = {urlsplit(origin).hostname for service in services for origin in service["origins"]}
    direct = ",".join(name for name in LOOPBACK if name not in hosts)
    variables = {
        **dict.fromkeys(PROXY, f"http://agent:{relay.password}@{relay.address}"),
        **dict.fromkeys(["NO_PROXY", "no_proxy"], direct),
        **dict.fromkeys(REPLACE_ROOTS, str(bundle)),
        "NODE_USE_ENV_PROXY": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "KEYLEASH_GATEWAY": lease.gateway.url,
        "KEYLEASH_TOKEN_FILE": str(folder / "token"),
    }
    for service in services:
        key = service["placeholder"] or f"keyleash-placeholder-{service['name']}"
        if service["env"] == "AWS_ACCESS_KEY_ID":
            # An AWS client signs nothing without both of its keys.
            variables["AWS_SECRET_ACCESS_KEY"] = key
        if service["base_url_env"]:
            variables[service["base_url_env"]] = f"http://{relay.address}/s/{service['name']}"
            key = relay.password
        if service["env"]:
            variables[service["env"]] = key
    return variables
