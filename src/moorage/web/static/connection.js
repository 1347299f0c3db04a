// Asks the server what changed, once a second while the page can be seen.

import { apply } from "./store.js";

const PAUSE_MS = 1000;
const PATIENCE_MS = 15000;
const TOKEN_KEY = "moorage-token";

/** `state` is connecting, live, lost or refused. `detail` is of the page that was last followed. */
export const connection = { state: "connecting", detail: null };

let token = "";
let held = { token, version: 0 }; // Another token is another server, whose versions start afresh.
let wanted = null;
let wake = () => {};

/** Moves the token from the address to storage, which is private to this port and shared by its tabs. */
export function takeToken() {
  const given = location.hash.match(/^#token=([\w-]+)$/)?.[1];
  if (given) history.replaceState(null, "", "#/");
  token = given ?? token;
  try {
    if (given) localStorage.setItem(TOKEN_KEY, given);
    token = localStorage.getItem(TOKEN_KEY) ?? token;
  } catch {
    // Storage is switched off, so the token lasts only until the page is loaded again.
  }
}

/** Also follow one thing's details, or with null none. */
export function follow(thing) {
  wanted = thing && `api/details/${thing.page}?${new URLSearchParams({ name: thing.name })}`;
  connection.detail = null;
  wake();
}

export async function poll(onNews) {
  document.addEventListener("visibilitychange", () => wake());
  for (;;) {
    const paused = new Promise((resolve) => (wake = resolve));
    if (!document.hidden) {
      try {
        await ask();
        connection.state = "live";
      } catch (error) {
        connection.state = error.cause === 401 ? "refused" : "lost";
        takeToken(); // Another tab may have been given a new one.
      }
      onNews();
    }
    const timer = setTimeout(wake, PAUSE_MS);
    await paused;
    clearTimeout(timer);
  }
}

async function ask() {
  if (held.token !== token) held = { token, version: 0 };
  const changes = await (await get(`api/changes?since=${held.version}`)).json();
  apply(changes);
  held.version = changes.version;
  const address = wanted;
  if (!address) return;
  const answer = await get(address, connection.detail && { "If-None-Match": connection.detail.tag });
  if (answer.status === 304) return;
  const body = await answer.json();
  if (address === wanted) connection.detail = { tag: answer.headers.get("ETag"), body };
}

async function get(address, headers) {
  const options = {
    headers: { Authorization: `Bearer ${token}`, ...headers },
    signal: AbortSignal.timeout(PATIENCE_MS),
  };
  const answer = await fetch(address, options);
  if (answer.status >= 400) throw new Error(`HTTP ${answer.status}`, { cause: answer.status });
  return answer;
}
