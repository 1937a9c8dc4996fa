// Starts the console's three behaviours. Pages are rendered by the server; this only sends forms,
// keeps marked regions fresh and shows times in the reader's zone.
import { send, watchForms } from "./forms.js";
import { keepLive } from "./live.js";
import { keepTime } from "./time.js";

keepTime();
keepLive();
watchForms();

// One-time links carry their token in the fragment, which reaches no log and no link preview.
const token = document.querySelector("input[data-from-fragment]");
if (token instanceof HTMLInputElement) {
  token.value = location.hash.slice(1);
  addEventListener("hashchange", () => location.reload());
}

const automatic = document.querySelector("[data-automatic]");
if (automatic instanceof HTMLFormElement) void send(automatic, null);
if (automatic instanceof HTMLAnchorElement) location.replace(automatic.href);
