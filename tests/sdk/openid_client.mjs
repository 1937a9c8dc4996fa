// Discovers, mints, exchanges, introspects and revokes with openid-client alone.

import assert from "node:assert/strict";
import { createPrivateKey } from "node:crypto";
import { readFileSync } from "node:fs";

import * as oauth from "openid-client";

const { KEYLEASH_GATEWAY, KEYLEASH_AGENT_SECRET, KEY_FILE } = process.env;
const pkcs8 = createPrivateKey(readFileSync(KEY_FILE)).export({ type: "pkcs8", format: "der" });
const key = await crypto.subtle.importKey("pkcs8", pkcs8, { name: "RSASSA-PKCS1-v1_5", hash: "SHA-256" }, false, ["sign"]);
const authentication = {
  client_secret_basic: oauth.ClientSecretBasic(KEYLEASH_AGENT_SECRET),
  client_secret_post: oauth.ClientSecretPost(KEYLEASH_AGENT_SECRET),
  private_key_jwt: oauth.PrivateKeyJwt(key),
}[process.argv[2]];

const options = { algorithm: "oauth2", execute: [oauth.allowInsecureRequests] };
const server = await oauth.discovery(new URL(KEYLEASH_GATEWAY), "support", {}, authentication, options);
const exchange = (parent, scope) =>
  oauth.genericGrantRequest(server, "urn:ietf:params:oauth:grant-type:token-exchange", {
    subject_token: parent.access_token,
    subject_token_type: "urn:ietf:params:oauth:token-type:access_token",
    scope,
  });

const root = await oauth.clientCredentialsGrant(server, { scope: "billing:@read" });
const child = await exchange(root, "billing:invoices.get");
assert.equal((await oauth.tokenIntrospection(server, child.access_token)).scope, "billing:invoices.get");
await assert.rejects(exchange(child, "billing:@write"), { error: "invalid_scope" });
await oauth.tokenRevocation(server, root.access_token);
assert.equal((await oauth.tokenIntrospection(server, child.access_token)).active, false);
