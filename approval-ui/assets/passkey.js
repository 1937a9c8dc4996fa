// Carries a WebAuthn ceremony between the server's JSON and the browser's buffers.

/** @param {string} text */
function bytes(text) {
  return Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
}

/** @param {ArrayBuffer} buffer */
function text(buffer) {
  const base64 = btoa(String.fromCharCode(...new Uint8Array(buffer)));
  return base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

/** @param {{id: string}[] | undefined} list */
function descriptors(list = []) {
  return list.map((descriptor) => ({ ...descriptor, id: bytes(descriptor.id) }));
}

/**
 * Has the person's authenticator make a passkey (options that name a `user`) or sign with one.
 * @param {any} options
 * @returns {Promise<string>}
 */
export async function usePasskey(options) {
  if (!window.PublicKeyCredential) throw new Error("This browser offers no passkeys on this address.");
  const publicKey = { ...options, challenge: bytes(options.challenge) };
  const asked = options.user
    ? navigator.credentials.create({
        publicKey: {
          ...publicKey,
          user: { ...options.user, id: bytes(options.user.id) },
          excludeCredentials: descriptors(options.excludeCredentials),
        },
      })
    : navigator.credentials.get({
        publicKey: { ...publicKey, allowCredentials: descriptors(options.allowCredentials) },
      });
  const credential = /** @type {any} */ (
    await asked.catch((error) => {
      if (error.name === "InvalidStateError") throw new Error("This device already holds your passkey.");
      if (error.name === "NotAllowedError") throw new Error("The passkey prompt was closed or timed out.");
      throw error;
    })
  );
  const parts = ["clientDataJSON", "attestationObject", "authenticatorData", "signature"];
  const response = Object.fromEntries(
    parts.filter((part) => credential.response[part]).map((part) => [part, text(credential.response[part])]),
  );
  return JSON.stringify({ id: credential.id, rawId: text(credential.rawId), type: credential.type, response });
}
