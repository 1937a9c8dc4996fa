/** The ways in which an agent proves who it is. */
/** Gives the fields that authenticate one token request. */
export type Identity = (agent: string, gateway: string) => Promise<Record<string, string>>;
/** A client secret, from `keyleash agent key`. */
export declare function clientSecret(secret: string): Identity;
/** A platform's JWT, from a file or a function. Platforms rotate it, so it is never kept. */
export declare function jwt(source: {
    file: string;
} | (() => string | Promise<string>)): Identity;
/** The OIDC token of a job that has the permission `id-token: write`. */
export declare function githubActions(audience?: string): Identity;
/** `private_key_jwt`, with a P-256 or RSA key in PEM. */
export declare function privateKey(file: string, audience?: string): Identity;
export declare function identityFromEnv(): Identity;
export declare function required(variable: string): string;
export declare function readText(file: string): Promise<string>;
