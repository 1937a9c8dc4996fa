"""A stand-in for a platform that signs JWTs for its workloads."""

import time

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from harness import billing

JWT_BEARER = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
SUBJECT = "system:serviceaccount:agents:support"


class Key:
    def __init__(self, kid, algorithm="ES256"):
        self.kid, self.algorithm = kid, algorithm
        self.private = (
            ec.generate_private_key(ec.SECP256R1())
            if algorithm == "ES256"
            else rsa.generate_private_key(65537, 2048)
        )

    def jwk(self, use="sig"):
        public = jwt.get_algorithm_by_name(self.algorithm).to_jwk(self.private.public_key(), True)
        public.pop("key_ops", None)
        return public | {"kid": self.kid, "use": use}

    def sign(self, **claims):
        """A claim given as None is left out."""
        now = int(time.time())
        claims = {"iat": now, "exp": now + 600} | claims
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, self.private, self.algorithm, {"kid": self.kid})

    def write(self, folder):
        """Writes the private and the public key, and returns both paths."""
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        private, public = folder / f"{self.kid}.key", folder / f"{self.kid}.pub"
        private.write_bytes(
            self.private.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
        )
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        public.write_bytes(self.private.public_key().public_bytes(pem, form))
        return private, public


class Platform:
    def __init__(self, server):
        self.server, self.key = server, Key("first", "RS256")
        self.published = [self.key.jwk()]
        self.discovery = {"issuer": server.url, "jwks_uri": f"{server.url}/keys"}
        server.route("GET /.well-known/openid-configuration")(
            lambda call: call.json(self.discovery)
        )
        server.route("GET /keys")(lambda call: call.json({"keys": self.published}))

    def toml(self, claims=f'{{ sub = "{SUBJECT}" }}'):
        where = self.server.toml().replace("url =", "issuer =")
        return f'{where}audience = "keyleash"\nclaims = {claims}\n'

    def token(self, key=None, **claims):
        usual = {"iss": self.server.url, "aud": ["keyleash"], "sub": SUBJECT}
        return (key or self.key).sign(**usual | claims)


def policy(api, *identities):
    return billing.policy(api) + "".join(
        f"\n[[agents.support.identity]]\n{keys}\n" for keys in identities
    )


def mint(keyleash, assertion, client_id="support"):
    proof = {"client_assertion_type": JWT_BEARER, "client_assertion": assertion}
    return keyleash.oauth("token", grant_type="client_credentials", client_id=client_id, **proof)
