// A real OAuth provider over TLS, whose refresh tokens rotate. Arguments: certificate file, key file.
import { readFileSync } from "node:fs";
import { createServer } from "node:https";

import Provider from "oidc-provider";

const provider = new Provider("https://login.test", {
  clients: [
    {
      client_id: "machine",
      client_secret: "machine secret: 100% +odd",
      grant_types: ["client_credentials"],
      response_types: [],
      redirect_uris: [],
    },
    ...[
      { client_id: "public", token_endpoint_auth_method: "none" },
      {
        client_id: "confidential",
        client_secret: "confidential-client-secret",
        token_endpoint_auth_method: "client_secret_post",
      },
    ].map((client) => ({
      ...client,
      application_type: "native",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/callback"],
    })),
  ],
  features: { clientCredentials: { enabled: true }, introspection: { enabled: true, allowedPolicy: () => true } },
  pkce: { required: () => true },
  rotateRefreshToken: true,
  scopes: ["openid", "offline_access", "mail"],
});

const [cert, key] = process.argv.slice(2).map((path) => readFileSync(path));
const server = createServer({ cert, key }, provider.callback());
server.listen(0, "127.0.0.1", () => console.log(JSON.stringify(server.address())));
