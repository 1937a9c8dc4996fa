// The server's clock decides when a request expires, so countdowns follow it and not this device's.
const skew = Number(document.body.dataset.now) - Date.now();

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const minute = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/** @param {number} seconds */
function span(seconds) {
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

/**
 * @param {Date} time
 * @param {string | undefined} style
 */
function describe(time, style) {
  const ahead = Math.round((time.getTime() - Date.now() - skew) / 1000);
  if (style === "left") return ahead > 0 ? `${span(ahead)} left` : "time is up";
  if (style === "ago") return ahead > -2 ? "just now" : `${span(-ahead)} ago`;
  const date = time.toDateString() === new Date().toDateString() ? "" : `${day.format(time)}, `;
  return date + (style === "minute" ? minute : clock).format(time);
}

export function showTimes() {
  for (const element of document.querySelectorAll("time")) {
    const text = describe(new Date(element.dateTime), element.dataset.style);
    if (element.textContent !== text) element.textContent = text;
    element.title = element.dateTime;
  }
}

export function keepTime() {
  showTimes();
  setInterval(showTimes, 1000);
}
