"""The proxies that Keyleash is measured against, with TLS on both sides."""

import base64
import json
import string
import time

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from bench.rig import MEASURED, Rig, Target
from harness import billing
from harness.waiting import free_port

ENVOY = """
static_resources:
  secrets: [{name: key, generic_secret: {secret: {inline_string: "Bearer $secret"}}}]
  clusters:
  - name: billing
    load_assignment:
      cluster_name: billing
      endpoints:
      - lb_endpoints:
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: $upstream}}}
    transport_socket:
      name: tls
      typed_config:
        "@type": $ext.transport_sockets.tls.v3.UpstreamTlsContext
        common_tls_context:
          tls_params: {tls_maximum_protocol_version: TLSv1_3}
          validation_context: {trusted_ca: {filename: $ca}}
  listeners:
  - address: {socket_address: {address: 127.0.0.1, port_value: $port}}
    filter_chains:
    - transport_socket:
        name: tls
        typed_config:
          "@type": $ext.transport_sockets.tls.v3.DownstreamTlsContext
          common_tls_context:
            tls_certificates:
            - {certificate_chain: {filename: $cert}, private_key: {filename: $key}}
      filters:
      - name: http
        typed_config:
          "@type": $ext.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: billing
          generate_request_id: false
          access_log:
          - name: file
            typed_config: {"@type": $ext.access_loggers.file.v3.FileAccessLog, path: envoy.log}
          route_config:
            virtual_hosts:
            - {name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: billing}}]}
          http_filters:
          - name: token
            typed_config:
              "@type": $ext.filters.http.jwt_authn.v3.JwtAuthentication
              providers: {own: {local_jwks: {inline_string: '$jwks'}, jwt_cache_config: {}}}
              rules: [{match: {prefix: /}, requires: {provider_name: own}}]
          - name: rule
            typed_config:
              "@type": $ext.filters.http.rbac.v3.RBAC
              rules:
                policies:
                  v1: {principals: [{any: true}], permissions: [{url_path: {path: {prefix: /v1/}}}]}
          - name: credential
            typed_config:
              "@type": $ext.filters.http.credential_injector.v3.CredentialInjector
              overwrite: true
              credential:
                name: generic
                typed_config:
                  "@type": $ext.http.injected_credentials.generic.v3.Generic
                  credential: {name: key}
          - name: router
            typed_config: {"@type": $ext.filters.http.router.v3.Router, dynamic_stats: false}
"""


def nginx(rig: Rig) -> Target:
    """It sets one header and writes a buffered log line. It checks nothing."""
    pool = f"server 127.0.0.1:{rig.upstream}; keepalive 256; keepalive_requests 1000000000;"
    http = f"access_log proxy.log combined buffer=64k; upstream billing {{ {pool} }}"
    server = f"""location / {{
      proxy_pass https://billing; proxy_http_version 1.1; proxy_ssl_protocols TLSv1.3;
      proxy_set_header Connection ""; proxy_set_header Authorization "Bearer {billing.SECRET}";
      proxy_max_temp_file_size 0; proxy_buffer_size 64k; proxy_buffers 4 64k; }}"""
    pid, port = rig.nginx(MEASURED, http, server)
    return Target(pid, f"https://127.0.0.1:{port}")


def envoy(rig: Rig) -> Target:
    """It checks a cached JWT and one path rule, injects the credential and writes a log line."""
    key, port = rsa.generate_private_key(65537, 2048), free_port()
    modulus = _encode(key.public_key().public_numbers().n.to_bytes(256))
    parts = [{"alg": "RS256"}, {"sub": "support", "exp": int(time.time()) + 3600}]
    unsigned = ".".join(_encode(json.dumps(part).encode()) for part in parts)
    signature = key.sign(unsigned.encode(), padding.PKCS1v15(), hashes.SHA256())
    config = string.Template(ENVOY).substitute(
        ext="type.googleapis.com/envoy.extensions",
        jwks=json.dumps({"keys": [{"kty": "RSA", "n": modulus, "e": "AQAB"}]}),
        secret=billing.SECRET,
        ca=rig.authority.ca_file,
        cert=rig.cert,
        key=rig.key,
        upstream=rig.upstream,
        port=port,
    )
    options = ["--concurrency", "1", "--log-level", "error", "--disable-hot-restart"]
    pid = rig.start([*MEASURED, "envoy", "--config-yaml", config, *options], port)
    return Target(pid, f"https://127.0.0.1:{port}", f"{unsigned}.{_encode(signature)}")


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
