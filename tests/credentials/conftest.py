import json
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from harness import clean_env


@pytest.fixture(scope="session")
def rsa_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture(scope="session")
def rsa_pem(rsa_key):
    """The key as GitHub (`TraditionalOpenSSL`) or Google (`PKCS8`) hands it out."""

    def pem(form):
        encoding, form = serialization.Encoding.PEM, getattr(serialization.PrivateFormat, form)
        return rsa_key.private_bytes(encoding, form, serialization.NoEncryption()).decode()

    return pem


@pytest.fixture(scope="module")
def real_server():
    """Starts a program, and returns the first line of JSON that it prints."""
    started = []

    def start(*command, **env):
        pipe = subprocess.PIPE
        started.append(subprocess.Popen(command, env=clean_env(**env), stdout=pipe, text=True))
        return json.loads(next(line for line in started[-1].stdout if line.startswith("{")))

    yield start
    for process in started:
        with process:
            process.kill()
