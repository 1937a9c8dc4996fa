import ssl

import pytest

from credentials.support import URL, bearer, echoing, policy
from harness import Authority, refusal


@pytest.fixture
def api(stand_in):
    api = echoing(stand_in)
    api.tls.verify_mode = ssl.CERT_REQUIRED
    api.tls.load_verify_locations(api.ca_file)
    return api


def identity(authority):
    return "".join(file.read_text() for file in authority.issue("client.test", client=True))


def test_the_certificate_is_presented_and_its_key_masked(keyleash, api, authority, tmp_path):
    keyleash.serve(policy(api, 'client_certificate = "identity"'))
    agent = keyleash.task("worker")
    assert refusal(agent.get(URL))[1] == "credential_unavailable"

    keyleash.secret("identity", "\ufeff" + (pem := identity(authority)).replace("\n", "\r\n"))
    key_line = pem.splitlines()[-3]
    assert agent.post(URL, data=key_line).json()["body"] == "*" * len(key_line)
    assert agent.get(URL).ok and len(api.connections) == 1

    keyleash.secret("identity", identity(Authority(tmp_path / "unknown")))
    assert refusal(agent.get(URL))[0] == 502
    keyleash.secret("identity", pem.partition("-----BEGIN PRIVATE")[0])
    assert "private key" in agent.get(URL).json()["detail"]
    assert len(api.requests) == 2


def test_a_certificate_goes_with_another_credential(keyleash, api, authority):
    keyleash.secret("identity", identity(authority))
    keyleash.secret("key", "a-bearer-token-as-well")
    keyleash.serve(policy(api, 'client_certificate = "identity"\ncredential = { secret = "key" }'))
    assert keyleash.task("worker").get(URL).ok
    assert bearer(api.requests[0]) == "a-bearer-token-as-well"


def test_a_certificate_needs_tls(keyleash, stand_in):
    plain = stand_in("api.test", tls=False)
    keyleash.write_policy(policy(plain, 'client_certificate = "identity"'))
    assert "https" in keyleash.fails("check")
