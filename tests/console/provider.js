// A real OpenID provider on loopback. Its accounts are read afresh from a file for each sign-in.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { once } from "node:events";

import Provider from "oidc-provider";

const { accountsFile, callback, secret, claimsInIdToken, authMethod } = JSON.parse(process.argv[2]);

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;

const provider = new Provider(issuer, {
  clients: [
    {
      client_id: "keyleash",
      client_secret: secret,
      redirect_uris: [callback],
      token_endpoint_auth_method: authMethod,
    },
  ],
  clientAuthMethods: [authMethod],
  claims: { email: ["email", "email_verified"], profile: ["preferred_username", "groups"] },
  conformIdTokenClaims: !claimsInIdToken,
  features: { devInteractions: { enabled: false } },
  pkce: { required: () => true },
  findAccount: (_context, sub) => ({
    accountId: sub,
    claims: () => ({ sub, ...JSON.parse(readFileSync(accountsFile))[sub] }),
  }),
});

const answer = provider.callback();
server.on("request", async (request, response) => {
  const url = new URL(request.url, issuer);
  if (!url.pathname.startsWith("/interaction/")) return answer(request, response);
  const accountId = url.searchParams.get("account");
  if (accountId === null) {
    response.setHeader("content-type", "text/html");
    return response.end('<form><input name="account" aria-label="Account"></form>');
  }
  if (accountId === "") return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId, clientId: "keyleash" });
  grant.addOIDCScope("openid profile email");
  await provider.interactionFinished(request, response, {
    login: { accountId },
    consent: { grantId: await grant.save() },
  });
});
console.log(issuer);
