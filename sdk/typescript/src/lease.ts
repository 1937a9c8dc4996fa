/** A token that is kept fresh until it ends. */

import { NotFound, TokenRefused, TokenRevoked } from "./errors.js";
import type { Form, Gateway, Minted } from "./gateway.js";

const ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token";
const TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const SHORTEST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 10_000;

export class Lease {
  readonly gateway: Gateway;
  readonly taskId: string;
  readonly tokenId: string;
  readonly onClose: (() => void)[] = [];
  onRenewal?: (token: string) => void;
  readonly #renew: () => Promise<Minted>;
  readonly #parent?: Lease;
  readonly #children = new Set<Lease>();
  #held = "";
  #lapses = 0;
  #pause = 0;
  #closed = false;
  #renewing?: Promise<void>;
  #timer?: NodeJS.Timeout;

  constructor(gateway: Gateway, first: Minted, renew: () => Promise<Minted>, parent?: Lease) {
    this.gateway = gateway;
    this.taskId = first.task_id;
    this.tokenId = first.token_id;
    this.#renew = renew;
    this.#parent = parent;
    if (parent) parent.#children.add(this);
    this.#adopt(first);
  }

  get held(): string {
    return this.#held;
  }

  /** Renews first if the timer has fallen behind, as it does while a laptop sleeps. */
  async token(): Promise<string> {
    if (Date.now() >= this.#lapses && !this.#closed) await this.replace(this.#held);
    return this.#held;
  }

  /** Renews, unless `stale` has already been replaced. */
  async replace(stale: string): Promise<void> {
    if (this.#held !== stale) return;
    this.#renewing ??= this.#renew()
      .then((minted) => this.#adopt(minted))
      .finally(() => (this.#renewing = undefined));
    try {
      await this.#renewing;
    } catch (error) {
      if (!(error instanceof NotFound)) throw error;
      throw new TokenRevoked({ code: "token_revoked", detail: "the token was killed, or its task has ended" });
    }
  }

  async delegate(options: Form, actor?: string): Promise<Lease> {
    const exchange = async (fields: Form) => {
      const subject = { subject_token: await this.token(), subject_token_type: ACCESS_TOKEN };
      return this.gateway.mint({ grant_type: TOKEN_EXCHANGE, ...subject, ...fields });
    };
    const first = await exchange({ ...options, actor_token: actor, actor_token_type: actor && ACCESS_TOKEN });
    return new Lease(this.gateway, first, () => exchange({ token_id: first.token_id }), this);
  }

  async end(): Promise<void> {
    try {
      // A token that cannot be renewed may still have a moment to live.
      await this.gateway.revoke(await this.token().catch(() => this.#held));
    } finally {
      this.close();
    }
  }

  close(): void {
    this.#closed = true;
    this.onRenewal = undefined;
    clearTimeout(this.#timer);
    for (const child of this.#children) child.close();
    if (this.#parent) this.#parent.#children.delete(this);
    for (const release of this.onClose.splice(0)) release();
  }

  #adopt(minted: Minted): void {
    // Tokens expire on whole seconds, so up to one of `expires_in` is already gone.
    const life = (minted.expires_in - 1) * 1000;
    this.#held = minted.access_token;
    this.#lapses = Date.now() + life;
    this.#pause = Math.max(life / 2, SHORTEST_PAUSE_MS);
    this.#renewAfter(this.#pause, SHORTEST_PAUSE_MS);
    this.onRenewal?.(this.#held);
  }

  #renewAfter(pause: number, backoff: number): void {
    clearTimeout(this.#timer);
    if (this.#closed) return;
    const retry = (error: unknown) => {
      if (error instanceof TokenRefused) return;
      this.#renewAfter(backoff, Math.min(2 * backoff, LONGEST_PAUSE_MS, this.#pause));
    };
    this.#timer = setTimeout(() => this.replace(this.#held).catch(retry), pause).unref();
  }
}
