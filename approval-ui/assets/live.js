// Fetches the page again and swaps only the `data-live` regions that changed, so that scrolling,
// focus and half-typed text survive. Children of a `data-grows` list are only ever added at its end.
import { showTimes } from "./time.js";

const POLL_MS = 1500;
const HIDDEN_POLL_MS = 10000;
const SETTLE_MS = 600;
const OUTCOME_MS = 30000;
const MOST_OUTCOMES = 10;

/** What the server last sent for each region. @type {Map<string, string>} */
const sent = new Map();
/** When each card was first seen with its outcome. @type {WeakMap<Element, number>} */
const closedAt = new WeakMap();
let movedAt = -Infinity;
let newest = 0;

/** Whether buttons have just moved, so that a tap may have been meant for another request. */
export function justMoved() {
  return performance.now() - movedAt < SETTLE_MS;
}

/** Runs `change` and notes whether it moved a button that approves. @param {() => void} change */
export function rearrange(change) {
  const buttons = [...document.querySelectorAll("[data-steady] button")];
  const tops = buttons.map((button) => button.getBoundingClientRect().top);
  change();
  const moved = buttons.some(
    (button, i) => button.isConnected && Math.abs(button.getBoundingClientRect().top - Number(tops[i])) > 4,
  );
  if (moved) movedAt = performance.now();
}

/** @param {Element} region */
function fingerprint(region) {
  const copy = /** @type {Element} */ (region.cloneNode(true));
  for (const time of copy.querySelectorAll("time")) time.replaceWith(time.dateTime);
  return copy.outerHTML;
}

/** @param {ParentNode} root */
function remember(root) {
  for (const region of root.querySelectorAll("[data-live]")) sent.set(region.id, fingerprint(region));
}

/** @param {Document} fresh */
function merge(fresh) {
  const focused = document.activeElement?.id;
  for (const item of fresh.querySelectorAll("[data-grows] > [id]")) {
    if (document.getElementById(item.id)) continue;
    remember(item);
    document.querySelector("[data-grows]")?.append(item);
  }
  for (const region of fresh.querySelectorAll("[data-live]")) {
    const print = fingerprint(region);
    if (sent.get(region.id) === print) continue;
    sent.set(region.id, print);
    document.getElementById(region.id)?.replaceWith(region);
  }
  if (focused && document.activeElement === document.body) {
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
  document.title = fresh.title;
  showTimes();
}

/** Closed cards leave, so that an inbox left open still has what waits at its top. */
function clearOutcomes() {
  const closed = [...document.querySelectorAll("[data-grows] > :has(.outcome)")];
  closed.forEach((card, place) => {
    const since = closedAt.get(card) ?? Date.now();
    closedAt.set(card, since);
    if (Date.now() - since < OUTCOME_MS && closed.length - place <= MOST_OUTCOMES) return;
    for (const region of card.querySelectorAll("[data-live]")) sent.delete(region.id);
    card.remove();
  });
}

export async function refresh() {
  rearrange(clearOutcomes);
  const url = new URL(location.href);
  const shown = [...document.querySelectorAll("[data-grows] > [id]")];
  if (shown.length > 0) url.searchParams.set("keep", shown.map((item) => item.id).join(","));
  const turn = ++newest;
  const headers = { "Keyleash-Refresh": "1" };
  const page = await fetch(url, { headers, redirect: "manual", signal: AbortSignal.timeout(10000) })
    .then(async (reply) => ({ reply, text: await reply.text() }))
    .catch(() => null);
  if (turn !== newest) return;
  if (page?.reply.type === "opaqueredirect") return location.reload();
  document.getElementById("offline")?.toggleAttribute("hidden", page?.reply.ok === true);
  if (page?.reply.ok) rearrange(() => merge(new DOMParser().parseFromString(page.text, "text/html")));
}

export function keepLive() {
  if (!document.querySelector("[data-live]:not([data-live=follows])")) return;
  remember(document);
  const poll = async () => {
    await refresh();
    setTimeout(poll, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
  };
  setTimeout(poll, POLL_MS);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
}
