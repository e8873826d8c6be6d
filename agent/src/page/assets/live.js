// Keeps the parts of a page that are marked `data-live` current. Every page works without it.

const EVERY_MS = 2000;
const PATIENCE_MS = 15000;

/**
 * What the server last sent for each part. The page's own copy differs once a person opens a row.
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
 * @returns {Promise<boolean>} whether the server answered
 */
async function refresh(parts) {
  const options = { headers: { "legate-poll": "1" }, signal: AbortSignal.timeout(PATIENCE_MS) };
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
  }, EVERY_MS);
}

// The frame is live only beside content that is, so a form's page is never asked for again.
if (document.querySelector("main [data-live]")) {
  const parts = [...document.querySelectorAll("[data-live]")];
  parts.forEach((part) => sent.set(part.id, part.innerHTML));
  follow(parts);
}
