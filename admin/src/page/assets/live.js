// Keeps the parts of a page that are marked `data-live` current. Every page also works without this script.

const REFRESH_INTERVAL_MS = 2000;
const TIMEOUT_MS = 15000;

/**
 * What the server last sent for each part. The DOM cannot be compared instead, because it changes when a person opens a row.
 * @type {Map<string, string>}
 */
const sent = new Map();

/**
 * @param {Element} part
 * @param {Element} fresh
 * @returns {void}
 */
function replace(part, fresh) {
  const isInUse = part.querySelector("details[open]") !== null || part.matches(":active");
  if (isInUse || sent.get(part.id) === fresh.innerHTML) {
    return;
  }
  const focused = part.contains(document.activeElement) ? document.activeElement?.id : undefined;
  sent.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  if (focused) {
    document.getElementById(focused)?.focus();
  }
}

/**
 * @param {Element[]} parts
 * @returns {Promise<boolean>} whether the server responded with success
 */
async function refresh(parts) {
  const options = { headers: { "legate-poll": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) };
  const response = await fetch(location.href, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of parts) {
    const fresh = page.getElementById(part.id);
    if (fresh) {
      replace(part, fresh);
    }
  }
  return response.ok;
}

/**
 * @param {Element[]} parts
 * @returns {void}
 */
function follow(parts) {
  setTimeout(async () => {
    if (!document.hidden) {
      const isCurrent = await refresh(parts).catch(() => false);
      document.getElementById("stale")?.toggleAttribute("hidden", isCurrent);
    }
    follow(parts);
  }, REFRESH_INTERVAL_MS);
}

// Only a page with live main content is refreshed, so a page that shows a form is never fetched again.
if (document.querySelector("main [data-live]")) {
  const parts = [...document.querySelectorAll("[data-live]")];
  parts.forEach((part) => sent.set(part.id, part.innerHTML));
  follow(parts);
}
