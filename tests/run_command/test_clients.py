"""Real clients work under `run` with no settings of their own, and each call is attributed."""

import base64
import hashlib
import io
import json
import sys
import tarfile
import zipfile

import pytest

from harness import billing
from run_command.launching import CURL, INVOICE

JAVA = """
import java.net.URI;
import java.net.http.*;
public class Get { public static void main(String[] args) throws Exception {
  var request = HttpRequest.newBuilder(URI.create(args[0])).build();
  var reply = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
  System.out.println(reply.body());
} }
"""
AIOHTTP = """
import aiohttp, asyncio, sys
async def main():
    async with aiohttp.ClientSession() as session, session.get(sys.argv[1]) as reply:
        print(await reply.text())
asyncio.run(main())
"""
URLLIB = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"
PYTHON = f"{sys.executable} -c"
CLIENTS = {
    "curl": CURL,
    "curl without a proxy": f"{CURL} --noproxy '*'",
    "urllib": f"{PYTHON} '{URLLIB}'",
    "requests": f"{PYTHON} 'import sys, requests; print(requests.get(sys.argv[1]).text)'",
    "httpx": f"{PYTHON} 'import sys, httpx; print(httpx.get(sys.argv[1]).text)'",
    "aiohttp": f"{PYTHON} '{AIOHTTP}'",
    "node fetch": "node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)'",
    "java": "java Get.java",
    "a child with only PATH": f'env -i PATH="$PATH" keyleash-env {CURL}',
}
REGISTRY = """
[services.registry]
{keys}
operations.get = {{ match = "GET /{{*path}}", tier = "read" }}
[agents.builder]
owner = "platform-team"
allow = ["registry:get"]
"""


def assert_attributed(keyleash, agent, path):
    call = keyleash.recorded(kind="call", path=path, decision="allow")[0]
    (mint,) = keyleash.recorded(kind="mint", task_id=call["task_id"])
    assert (call["agent"], mint["sandbox"]) == (agent, "bubblewrap")


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_is_brokered(desk, keyleash, api, client):
    desk.write("Get.java", JAVA)
    assert json.loads(desk.run(f"{CLIENTS[client]} {INVOICE}").stdout) == {"ok": True}
    assert [seen.headers["authorization"] for seen in api.requests] == [f"Bearer {billing.SECRET}"]
    assert_attributed(keyleash, "support", "/v1/invoices/in_1")


def test_java_needs_no_password_without_a_sandbox(desk, api):
    desk.write("Get.java", JAVA)
    desk.go_remote()
    assert json.loads(desk.run(f"java Get.java {INVOICE}", "--no-sandbox").stdout) == {"ok": True}


def test_a_base_url_and_a_placeholder_are_enough(desk, serve, api):
    serve(
        credential='{ type = "header", name = "x-api-key", secret = "billing-key" }',
        keys='env = "BILLING_KEY"\nbase_url_env = "BILLING_URL"\nplaceholder = "sk_shape"\n',
    )
    call = f'{CURL} -H "x-api-key: $BILLING_KEY" $BILLING_URL/v1/invoices/'
    assert desk.run(f"echo $BILLING_KEY; {call}a {call.split()[-1]}b").stdout.startswith(
        "sk_shape\n"
    )
    assert [seen.path for seen in api.requests] == ["/v1/invoices/a", "/v1/invoices/b"]
    for seen in api.requests:
        assert seen.headers["x-api-key"] == billing.SECRET and "authorization" not in seen.headers


@pytest.mark.parametrize("host,tls", [("plain.test", False), ("eu.many.test:8443", True)])
@pytest.mark.parametrize("options", ["", "--noproxy '*'"])
def test_plain_http_odd_ports_and_patterns_lead_to_the_relay(
    desk, serve, stand_in, host, tls, options
):
    service = stand_in(host, tls=tls)
    serve(REGISTRY.format(keys=service.toml().replace("//eu.", "//*.")))
    desk.run(f"{CURL} --fail {options} {service.url}/a {service.url}/b", agent="builder")
    assert [seen.path for seen in service.requests] == ["/a", "/b"]


def test_large_bodies_pass_both_ways(any_desk, api):
    body = bytes(range(256)) * 32768
    api.route("GET /v1/files/*")(lambda exchange: exchange.reply(200, body))
    url = f"{billing.URL}/v1/files/big"
    any_desk.run(f"{CURL} --fail -o big {url}; {CURL} --fail --noproxy '*' -T big {url}")
    assert api.requests[-1].body == body


def test_pip_installs_a_package(desk, keyleash, serve, stand_in):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("demo.py", "print('installed')")
        archive.writestr(
            "demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n"
        )
        archive.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("demo-1.dist-info/RECORD", "")
    index, name = stand_in("index.test"), "demo-1-py3-none-any.whl"
    page = f'<!DOCTYPE html><a href="/files/{name}">{name}</a>'.encode()
    index.route("GET /simple/*")(lambda it: it.reply(200, page, {"content-type": "text/html"}))
    index.route("GET /files/*")(lambda it: it.reply(200, wheel.getvalue()))
    serve(REGISTRY.format(keys=index.toml()))

    pip = f"{sys.executable} -m pip install -q --disable-pip-version-check --target lib"
    script = f"{pip} --index-url {index.url}/simple demo; {sys.executable} lib/demo.py"
    assert desk.run(script, agent="builder").stdout == "installed\n"
    assert_attributed(keyleash, "builder", f"/files/{name}")


def test_npm_installs_a_package(desk, keyleash, serve, stand_in):
    registry, package = stand_in("registry.test"), io.BytesIO()
    manifest = {"name": "demo", "version": "1.0.0"}
    with tarfile.open(fileobj=package, mode="w:gz") as archive:
        files = {"package.json": json.dumps(manifest), "index.js": "console.log('installed')"}
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    digest = base64.b64encode(hashlib.sha512(package.getvalue()).digest()).decode()
    dist = {"tarball": f"{registry.url}/demo.tgz", "integrity": f"sha512-{digest}"}
    versions = {"1.0.0": {**manifest, "dist": dist}}
    listing = {"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    registry.route("GET /demo")(lambda exchange: exchange.json(listing))
    registry.route("GET /demo.tgz")(lambda exchange: exchange.reply(200, package.getvalue()))
    serve(REGISTRY.format(keys=registry.toml()))

    desk.write("package.json", "{}")
    npm = f"npm install -s --no-audit --fetch-retries 0 --registry {registry.url}"
    done = desk.run(f"{npm} demo; node -e 'require(\"demo\")'", agent="builder")
    assert done.stdout == "installed\n"
    assert_attributed(keyleash, "builder", "/demo.tgz")
