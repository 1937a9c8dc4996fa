// Sends every form that changes something, and does what the reply asks.
import { justMoved, rearrange, refresh } from "./live.js";
import { usePasskey } from "./passkey.js";
import { showTimes } from "./time.js";

// A cookie goes to every port of a host; this storage belongs to one origin. See `guard.rs`.
const ACTION_KEY = "keyleash-action-key";

/**
 * @typedef {object} Reply
 * @property {string} [error]
 * @property {{ceremony: string, options: object}} [passkey] Sign this, then send the form again.
 * @property {string} [action_key]
 * @property {string} [go]
 * @property {string} [show] Markup from the server that takes the place of the page's content.
 */

/**
 * @param {string} url
 * @param {URLSearchParams} body
 * @returns {Promise<Reply>}
 */
async function post(url, body) {
  const headers = { "Keyleash-Action-Key": localStorage.getItem(ACTION_KEY) ?? "" };
  const reply = await fetch(url, { method: "POST", headers, body }).catch(() => {
    throw new Error("Keyleash did not answer. Reload the page to see whether this went through.");
  });
  const answer = await reply.json().catch(() => ({ error: `Keyleash answered with status ${reply.status}.` }));
  if (answer.error) throw new Error(answer.error);
  return answer;
}

/**
 * @param {HTMLFormElement} form
 * @param {Reply} reply
 */
async function follow(form, reply) {
  if (reply.action_key) localStorage.setItem(ACTION_KEY, reply.action_key);
  if (reply.go) return location.replace(reply.go);
  if (reply.show) {
    const main = document.querySelector("main");
    main?.replaceChildren(...new DOMParser().parseFromString(reply.show, "text/html").body.children);
    showTimes();
    return main?.focus();
  }
  const card = form.closest("article");
  await refresh();
  if (card?.parentElement?.matches("[data-grows]")) {
    rearrange(() => card.classList.add("folded"));
    card.scrollIntoView({ block: "nearest" });
  }
  card?.focus({ preventScroll: true });
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 */
export async function send(form, submitter) {
  const problem = (form.closest("article") ?? document).querySelector(".problem");
  /** @param {string} message */
  const say = (message) => problem && (problem.textContent = message);
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  if (form.matches("[data-steady]") && justMoved()) {
    say("The list moved just as you pressed. Check that this is the request you meant, then press again.");
    return;
  }
  const body = new URLSearchParams(/** @type {any} */ (new FormData(form, submitter)));
  form.ariaBusy = "true";
  say("");
  try {
    let reply = await post(form.action, body);
    if (reply.passkey) {
      body.set("ceremony", reply.passkey.ceremony);
      body.set("credential", await usePasskey(reply.passkey.options));
      reply = await post(form.action, body);
    }
    await follow(form, reply);
  } catch (error) {
    say(error instanceof Error ? error.message : String(error));
  } finally {
    form.ariaBusy = null;
  }
}

export function watchForms() {
  document.addEventListener("submit", (event) => {
    if (!(event.target instanceof HTMLFormElement) || event.target.method !== "post") return;
    event.preventDefault();
    void send(event.target, event.submitter);
  });
}
