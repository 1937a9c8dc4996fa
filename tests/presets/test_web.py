"""The web preset: a site is one grant, or one approval."""

from harness import refusal

POLICY = """
[approvals]
hold = "0s"

[services.web]
preset = "web"
connect_to = "{site.address}"
ca_file = "{site.ca_file}"

[agents.reader]
owner = "platform"
allow = ["web:get,host=docs.test"]
ask = [{{ grant = "web:get", when = "params.host != 'docs.test'" }}]
"""


def test_a_site_is_one_grant_or_one_approval(keyleash, stand_in, authority):
    site = stand_in("docs.test")
    site.tls.load_cert_chain(*authority.issue("docs.test", "blog.test"))
    keyleash.serve(POLICY.format(site=site))
    agent = keyleash.task("reader")
    assert agent.get("https://docs.test/guide/").status_code == 200
    assert refusal(agent.post("https://docs.test/guide/")) == (403, "not_granted")

    assert refusal(agent.get("https://blog.test/a")) == (403, "approval_pending")
    keyleash.run("approve", keyleash.pending()[0]["id"], "--also-allow=10")
    for page in ["a", "b"]:
        assert agent.get(f"https://blog.test/{page}").status_code == 200
    assert refusal(agent.get("https://other.test/a")) == (403, "approval_pending")
