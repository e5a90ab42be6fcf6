// Keeps the workers, the chart and the recent calls up to date. The server renders and escapes them.

const everyMs = 2000;

/**
 * @param {HTMLElement} activity
 * @returns {Promise<void>}
 */
async function refresh(activity) {
  // A relative address would carry any password in the page's own, which fetch refuses.
  const response = await fetch(new URL("activity", location.origin + location.pathname));
  if (!response.ok) {
    throw new Error(await response.text());
  }
  const html = await response.text();
  if (isInUse(activity)) {
    return;
  }
  activity.innerHTML = html;
}

/**
 * Whether the reader has selected text, or scrolled back through the calls.
 * @param {HTMLElement} activity
 * @returns {boolean}
 */
function isInUse(activity) {
  const selection = getSelection();
  const selected = selection !== null && !selection.isCollapsed && activity.contains(selection.anchorNode);
  return selected || [...activity.querySelectorAll(".card")].some((card) => card.scrollTop > 0 || card.scrollLeft > 0);
}

const activity = document.getElementById("activity");
const stale = document.getElementById("stale");
while (activity && stale) {
  await new Promise((resolve) => setTimeout(resolve, everyMs));
  if (!document.hidden) {
    try {
      await refresh(activity);
      stale.textContent = "";
    } catch (error) {
      stale.textContent = `Out of date: ${error instanceof Error ? error.message : error}`;
    }
  }
}
