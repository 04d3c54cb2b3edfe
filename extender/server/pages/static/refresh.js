// A reload would wipe out what is being typed, so only the parts marked `data-live` are replaced.
const MILLISECONDS = 5000;

async function refresh() {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(6 * MILLISECONDS) });
  if (!reply.ok) throw new Error(reply.statusText);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    const inUse = part.querySelector(":focus-visible") || (String(getSelection()) && getSelection().containsNode(part, true));
    if (!inUse && !part.isEqualNode(next)) part.replaceWith(next);
  }
}

async function keepFresh() {
  if (!document.hidden) document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  setTimeout(keepFresh, MILLISECONDS);
}

setTimeout(keepFresh, MILLISECONDS);
