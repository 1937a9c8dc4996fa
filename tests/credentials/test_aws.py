"""boto3 with placeholder keys, against moto with its signature checks on."""

import hashlib
import io
import json
import random
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlencode

import boto3
import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from credentials.support import URL, assert_nowhere, echoing, policy
from harness import PATIENCE, background, refusal

PLACEHOLDER = {"aws_access_key_id": "placeholder", "aws_secret_access_key": "placeholder"}
EVERYTHING = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}],
}


@pytest.fixture(scope="module")
def moto(real_server, authority):
    """The keys of a policy table that lead to moto, and the access key of its one user."""
    script = Path(__file__).with_name("moto_server.py")
    files = authority.issue(
        "s3.amazonaws.com",
        "preset.s3.amazonaws.com",
        "preset.s3.us-east-1.amazonaws.com",
        "sts.amazonaws.com",
        "127.0.0.1",
    )
    port = real_server(sys.executable, script, *files, INITIAL_NO_AUTH_ACTION_COUNT="3")["port"]
    direct = {"endpoint_url": f"https://127.0.0.1:{port}", "config": Config(proxies={})}
    iam = boto3.client("iam", "us-east-1", verify=str(authority.ca_file), **direct, **PLACEHOLDER)
    iam.create_user(UserName="gateway")
    iam.put_user_policy(UserName="gateway", PolicyName="all", PolicyDocument=json.dumps(EVERYTHING))
    key = iam.create_access_key(UserName="gateway")["AccessKey"]
    return f'connect_to = "127.0.0.1:{port}"\nca_file = "{authority.ca_file}"', key


@pytest.fixture
def agent(keyleash, moto):
    route, key = moto
    keyleash.secret("aws", key["SecretAccessKey"])
    methods = [f"{method} /{{*path}}" for method in ["GET", "PUT", "POST", "DELETE"]]
    services = [
        f"""
[services.{name}]
url = "https://{name}.amazonaws.com"
{route}
operations.any = {{ match = {json.dumps([*methods, "POST /"])}, tier = "write", range = true }}

[services.{name}.credential]
type = "aws"
service = "{name}"
access_key_id = "{key["AccessKeyId"]}"
secret = "aws"
"""
        for name in ["s3", "sts"]
    ]
    keyleash.serve(
        "".join(services) + '[agents.worker]\nowner = "data"\nallow = ["s3:any", "sts:any"]'
    )
    return keyleash.task("worker")


def client(agent, name):
    config = Config(proxies={"https": agent.proxy}, retries={"total_max_attempts": 1})
    trust = str(agent.keyleash.ca_file)
    url = f"https://{name}.amazonaws.com"
    return boto3.client(
        name, "us-east-1", endpoint_url=url, verify=trust, config=config, **PLACEHOLDER
    )


def test_streamed_and_multipart_uploads_come_back_whole(keyleash, agent, moto):
    s3, markers = client(agent, "s3"), set()
    s3.meta.events.register(
        "before-send.s3.*",
        lambda request, **_: markers.add(request.headers["X-Amz-Content-SHA256"]),
    )
    s3.create_bucket(Bucket="uploads")
    for size in [0, 1000, 9 << 20]:
        data, copy = random.Random(size).randbytes(size), io.BytesIO()
        s3.upload_fileobj(io.BytesIO(data), "uploads", f"reports/{size}.bin")
        s3.download_fileobj("uploads", f"reports/{size}.bin", copy)
        assert copy.getvalue() == data
    assert b"STREAMING-UNSIGNED-PAYLOAD-TRAILER" in markers
    assert s3.list_objects_v2(Bucket="uploads", Prefix="reports")["KeyCount"] == 3
    assert_nowhere(keyleash, moto[1]["SecretAccessKey"])


@pytest.mark.parametrize("media_type", ["binary/octet-stream", "application/json"])
def test_an_upload_can_be_held_and_the_approver_sees_the_object(keyleash, agent, media_type):
    s3, text = client(agent, "s3"), '{"total": 7}'
    s3.create_bucket(Bucket="held")
    tables = keyleash.policy_file.read_text()
    keyleash.policy_file.write_text(tables + '\napprove_from = "write"')
    keyleash.run("reload")
    upload = background(
        lambda: s3.put_object(Bucket="held", Key="a", Body=text, ContentType=media_type)
    )
    approval = keyleash.pending()[0]
    assert ["content-encoding", "aws-chunked"] in approval["request"]["headers"]
    assert approval["request"]["body"] == text
    keyleash.run("approve", approval["id"])
    upload.result(PATIENCE)
    keyleash.policy_file.write_text(tables)
    keyleash.run("reload")
    assert s3.get_object(Bucket="held", Key="a")["Body"].read() == text.encode()


def test_other_services_get_the_hash_of_the_body_and_a_wrong_key_is_noticed(keyleash, agent):
    assert client(agent, "sts").get_caller_identity()["Arn"].endswith("user/gateway")
    keyleash.secret("aws", "not-the-secret-access-key")
    with pytest.raises(ClientError, match="SignatureDoesNotMatch"):
        client(agent, "sts").get_caller_identity()
    with pytest.raises(ClientError, match="SignatureDoesNotMatch"):
        client(agent, "s3").create_bucket(Bucket="refused")


UPLOAD = """
import boto3, io
s3 = boto3.client("s3", "us-east-1")
s3.upload_fileobj(io.BytesIO(bytes(9 << 20)), "preset", "reports/a b.bin")
print(s3.head_object(Bucket="preset", Key="reports/a b.bin")["ContentLength"])
"""


def test_the_preset_serves_boto3_given_only_the_printed_variables(keyleash, agent, moto):
    client(agent, "s3").create_bucket(Bucket="preset")
    route, key = moto
    keyleash.reload(f"""
[services.s3]
preset = "s3"
{route}
credential = {{ access_key_id = "{key["AccessKeyId"]}", secret = "aws" }}

[agents.worker]
owner = "data"
allow = ["s3:@read,bucket=preset", "s3:objects.put,bucket=preset,key=reports/*"]
""")
    scratch = {"TMPDIR": str(keyleash.folder)}
    exports = keyleash.run("task", "start", "--agent", "worker", env=scratch).stdout
    command = ["sh", "-c", f'{exports}\nexec "$@"', "sh", sys.executable, "-c", UPLOAD]
    assert int(subprocess.check_output(command, env={}, timeout=PATIENCE)) == 9 << 20


def test_base_url_mode_takes_the_token_as_the_access_key(keyleash, agent):
    keys = PLACEHOLDER | {"aws_access_key_id": agent.token}
    url, config = f"{keyleash.gateway}/s/s3", Config(proxies={})
    s3 = boto3.client("s3", "us-east-1", endpoint_url=url, config=config, **keys)
    s3.create_bucket(Bucket="by-base-url")
    s3.put_object(Bucket="by-base-url", Key="note", Body=b"hello")
    assert s3.get_object(Bucket="by-base-url", Key="note")["Body"].read() == b"hello"


SESSION = {
    "Version": 1,
    "AccessKeyId": "ASIAEXAMPLE",
    "SecretAccessKey": "a/secret+access.key",
    "SessionToken": "a.temporary.session.token",
}


@pytest.fixture
def echoed(keyleash, stand_in):
    """Serves an echoing stand-in as the AWS service of a given name."""

    def serve(name):
        api = echoing(stand_in)
        keyleash.secret("aws", json.dumps(SESSION))
        credential = f'credential = {{ type = "aws", service = "{name}", secret = "aws" }}'
        keyleash.serve(policy(api, credential))
        return keyleash.task("worker"), api

    return serve


@pytest.mark.parametrize(("name", "signer"), [("s3", S3SigV4Auth), ("execute-api", SigV4Auth)])
def test_signatures_equal_botocores_for_awkward_requests(echoed, name, signer):
    agent, api = echoed(name)
    signer = signer(
        Credentials(SESSION["AccessKeyId"], SESSION["SecretAccessKey"]), name, "eu-west-2"
    )
    seeded = random.Random(4)

    def word():
        return "a" + "".join(seeded.choices("bZ9-_~ +=&:@*(é", k=seeded.randrange(4)))

    for _ in range(40):
        path = "/".join(quote(word()) for _ in range(2)) + seeded.choice(["", "/"])
        query = urlencode(
            [(word(), word()[1:]) for _ in range(seeded.randrange(4))], quote_via=quote
        )
        headers = {
            "authorization": "AWS4-HMAC-SHA256 Credential=x/20200101/eu-west-2/iam/aws4_request",
            "x-amz-security-token": "placeholder",
            "x-amz-meta-note": "two   spaces",
        }
        body = word().encode()
        reply = agent.post(f"https://api.test/{path}?{query}", data=body, headers=headers)
        assert reply.ok, reply.text
        got = api.requests[-1]

        scope, names, signature = (
            part.partition("=")[2] for part in got.headers["authorization"].split(", ")
        )
        signed = {name: got.headers[name] for name in names.split(";")}
        request = AWSRequest("POST", f"https://api.test{got.target}", signed, body)
        request.context["timestamp"] = got.headers["x-amz-date"]
        text = signer.string_to_sign(request, signer.canonical_request(request))
        assert (scope, signature) == (signer.scope(request), signer.signature(text, request))
        assert (
            signed["x-amz-security-token"] == SESSION["SessionToken"]
            and "x-amz-meta-note" in signed
        )
        assert signature not in reply.text and SESSION["SessionToken"] not in reply.text


def test_a_presigned_url_is_left_alone(echoed):
    agent, api = echoed("s3")
    query = "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=A%2F1&X-Amz-Signature=abc"
    assert agent.get(f"{URL}?{query}", headers={"authorization": "placeholder"}).ok
    [got] = api.requests
    assert (got.target, got.headers["host"]) == (f"/v1/thing?{query}", "api.test")
    assert not [name for name in got.headers if name.lower().startswith(("auth", "x-amz"))]


def test_what_cannot_be_signed_is_refused_plainly(echoed):
    agent, api = echoed("dynamodb")
    chunks = {"x-amz-content-sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"}
    reply = agent.post(URL, data=b"x", headers=chunks)
    assert refusal(reply)[0] == 400 and "chunk" in reply.json()["detail"]
    large = bytes(2 << 20)
    assert refusal(agent.post(URL, data=large))[1] == "body_too_large"
    assert not api.requests
    hashed = {"x-amz-content-sha256": hashlib.sha256(large).hexdigest()}
    assert agent.post(URL, data=large, headers=hashed).ok
