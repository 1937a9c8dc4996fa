"""OAuth libraries do it all with no Keyleash code."""

import subprocess
from pathlib import Path

import pytest
from authlib.integrations.requests_client import OAuth2Session, OAuthError
from authlib.oauth2.rfc7523 import PrivateKeyJWT

from harness import PATIENCE, billing
from harness.clients import ACCESS_TOKEN, TOKEN_EXCHANGE
from sdk.issuers import Key, policy

METHODS = ["client_secret_basic", "client_secret_post", "private_key_jwt"]


@pytest.fixture
def env(serve, api, tmp_path):
    private, public = Key("agent", "RS256").write(tmp_path)
    return serve(policy(api, f'public_key = "{public}"')) | {"KEY_FILE": str(private)}


@pytest.mark.parametrize("method", METHODS)
def test_authlib(keyleash, env, method):
    server = keyleash.http.get(f"{keyleash.gateway}/.well-known/oauth-authorization-server").json()
    assert server["issuer"] == keyleash.gateway
    assert method in server["token_endpoint_auth_methods_supported"]
    secret = env["KEYLEASH_AGENT_SECRET"]
    if method == "private_key_jwt":
        secret, method = Path(env["KEY_FILE"]).read_text(), PrivateKeyJWT(server["issuer"])
    methods = {"token_endpoint_auth_method": method, "revocation_endpoint_auth_method": method}

    with OAuth2Session("support", secret, **methods) as client:
        client.trust_env = False

        def exchange(parent, scope):
            subject = {"subject_token": parent["access_token"], "subject_token_type": ACCESS_TOKEN}
            url = server["token_endpoint"]
            return client.fetch_token(url, grant_type=TOKEN_EXCHANGE, scope=scope, **subject)

        def introspect(token):
            return client.introspect_token(
                server["introspection_endpoint"], token["access_token"]
            ).json()

        root = client.fetch_token(server["token_endpoint"], grant_type="client_credentials")
        child = exchange(root, "billing:invoices.get")
        assert billing.read(keyleash.agent(child)).ok
        assert introspect(child)["scope"] == "billing:invoices.get"
        with pytest.raises(OAuthError, match="invalid_scope"):
            exchange(child, "billing:@write")
        assert client.revoke_token(server["revocation_endpoint"], root["access_token"]).ok
        assert introspect(child) == {"active": False}


@pytest.mark.parametrize("method", METHODS)
def test_openid_client(keyleash, env, method):
    script = Path(__file__).with_name("openid_client.mjs")
    subprocess.run(["node", script, method], env=env, check=True, timeout=PATIENCE)
    keyleash.recorded(kind="revoke")
