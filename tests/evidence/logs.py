"""Exports, and forgeries of them, made as the manual describes and with none of Keyleash's code."""

import hashlib
import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

END = len(',"hash":""}') + 64


def export(keyleash):
    return keyleash.run("audit", "export").stdout.splitlines()


def public_key(keyleash):
    return keyleash.run("audit", "key").stdout.strip()


def offline(keyleash, lines, key, *flags):
    """Runs `audit verify` with no home."""
    command = ["audit", "verify", "-", "--json", "--key", key, *flags]
    nowhere = {"KEYLEASH_HOME": str(keyleash.folder / "absent")}
    return keyleash.run(*command, stdin="\n".join(lines), check=False, env=nowhere)


def verified(keyleash, lines, key, *flags):
    done = offline(keyleash, lines, key, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def rejected(keyleash, lines, key, *flags):
    done = offline(keyleash, lines, key, *flags)
    assert done.returncode == 1 and not done.stdout, done
    return done.stderr


def records(lines):
    return [line for line in lines if line.startswith('{"seq"')]


def forge(lines):
    """Chains the records afresh under a new key. Returns the export and that key."""
    key, digest, forged = Ed25519PrivateKey.generate(), "0" * 64, []
    for line in records(lines):
        digest = hashlib.sha256((digest + line[:-END]).encode()).hexdigest()
        forged.append(f'{line[:-END]},"hash":"{digest}"}}')
    signature = key.sign(f"keyleash audit checkpoint\n{len(forged)}\n{digest}".encode())
    checkpoint = {"checkpoint": len(forged), "hash": digest, "signature": signature.hex()}
    return [*forged, json.dumps(checkpoint)], key.public_key().public_bytes_raw().hex()
