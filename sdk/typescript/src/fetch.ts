/**
 * Sends Node's own `fetch` through the gateway, and waits for approvals.
 *
 * Requests go in absolute form, so the gateway intercepts no TLS and its CA need not be trusted.
 */

import { setTimeout as sleep } from "node:timers/promises";

import type { Dispatcher } from "undici";

import {
  ApprovalPending,
  ApprovalRejected,
  KeyleashError,
  RateLimited,
  StoreUnavailable,
  TokenExpired,
  Unreachable,
} from "./errors.js";
import { failure } from "./gateway.js";
import type { Lease } from "./lease.js";

const CODE_HEADER = "keyleash-code";
const POLL_SECONDS = 25;
const RETRY_MS = 250;

/** How calls wait for a person. A child inherits it. */
export interface Waiting {
  /** Seconds until `ApprovalPending` is thrown. By default, until the approval expires. */
  approvalTimeout?: number;
  /** Called once, when a person has been asked. */
  onApproval?: (pending: ApprovalPending) => unknown;
}

export type Fetch = typeof globalThis.fetch;

export function brokeredFetch(lease: Lease, waiting: Waiting, throwRefusals: boolean): Fetch {
  const dispatcher = viaGateway(lease);
  return async (input, init) => {
    const send = repeatable(input, { ...init, dispatcher } as unknown as RequestInit);
    const deadline = Date.now() + (waiting.approvalTimeout ?? Infinity) * 1000;
    let renewed = false;
    for (;;) {
      const token = lease.held;
      const reply = await send();
      if (!reply.headers.has(CODE_HEADER)) return reply;
      const refusal = await refusalIn(reply);
      try {
        // Starting over would repeat the call that gave the redirect.
        if (reply.redirected) throw refusal;
        if (refusal instanceof ApprovalPending) {
          const signal = init?.signal ?? (input instanceof Request ? input.signal : undefined);
          await waiting.onApproval?.(refusal);
          await decided(lease, refusal, deadline, signal);
          renewed = false;
        } else if (refusal instanceof TokenExpired && !renewed) {
          await lease.replace(token);
          renewed = true;
        } else {
          throw refusal;
        }
      } catch (error) {
        if (throwRefusals || !(error instanceof KeyleashError)) throw error;
        return reply;
      }
    }
  };
}

async function refusalIn(reply: Response): Promise<KeyleashError> {
  // The reply to a HEAD has no body.
  const code = reply.headers.get(CODE_HEADER);
  return failure(reply.status, (await reply.clone().text()) || JSON.stringify({ code, detail: code }));
}

/** An approval binds the exact bytes, so a stream must be kept and a form must keep its boundary. */
function repeatable(input: Parameters<Fetch>[0], init: RequestInit): () => Promise<Response> {
  if (!(input instanceof Request) && (init.body == null || typeof init.body === "string")) {
    return () => fetch(input, init);
  }
  const request = new Request(input, init);
  // The signal is passed again since a clone follows it only weakly.
  return () => fetch(request.clone(), { dispatcher: init.dispatcher, signal: request.signal });
}

async function decided(lease: Lease, pending: ApprovalPending, deadline: number, caller?: AbortSignal) {
  const { approvalId = "", rule } = pending;
  for (;;) {
    caller?.throwIfAborted();
    const left = deadline - Date.now();
    if (left <= 0) throw pending;
    const limit = AbortSignal.timeout(Math.ceil(Math.min(left, 2000 * POLL_SECONDS)));
    const signal = caller ? AbortSignal.any([caller, limit]) : limit;
    const state = await lease.gateway.approvalState(lease.held, approvalId, POLL_SECONDS, signal).catch(
      // An approval outlives a restart of the gateway. After any other refusal, the request finds out more.
      (error) => ([Unreachable, StoreUnavailable, RateLimited].some((kind) => error instanceof kind) ? "pending" : ""),
    );
    if (state === "expired") {
      const detail = "nobody answered before the approval expired";
      throw new ApprovalRejected({ code: "approval_rejected", detail, rule, approval_id: approvalId });
    }
    if (state !== "pending") return;
    if (!signal.aborted) await sleep(RETRY_MS);
  }
}

/** Not an undici interceptor: converting each reply's headers for one would slow every call. */
function viaGateway(lease: Lease): Pick<Dispatcher, "dispatch"> {
  const { url: gateway, pool } = lease.gateway;
  return {
    dispatch(options, handler) {
      const origin = String(options.origin);
      const isOwn = origin === gateway;
      const headers = {
        ...(options.headers as Record<string, string>),
        host: origin.slice(origin.indexOf("//") + 2),
        [isOwn ? "authorization" : "proxy-authorization"]: `Bearer ${lease.held}`,
        "keyleash-wait": "0",
      };
      const path = isOwn ? options.path : origin + options.path;
      // With one `servername` for all, undici keeps its connections from one service to the next.
      const routed = { ...options, origin: gateway, path, headers, servername: gateway };
      return pool.dispatch(routed, showing407(handler));
    },
  };
}

/**
 * `fetch` turns a 407 into a bare network error, which would hide the refusal. Which of the two hooks
 * it has depends on Node's version.
 */
function showing407(handler: Dispatcher.DispatchHandler): Dispatcher.DispatchHandler {
  const { onHeaders, onResponseStart } = handler;
  const shown = (status: number) => (status === 407 ? 403 : status);
  if (onHeaders) handler.onHeaders = (status, ...rest) => onHeaders.call(handler, shown(status), ...rest);
  if (onResponseStart) {
    handler.onResponseStart = (controller, status, ...rest) =>
      onResponseStart.call(handler, controller, shown(status), ...rest);
  }
  return handler;
}
