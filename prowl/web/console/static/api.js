// Talking to the server, and the address bar.

import { h } from "./dom.js";

const READ_TIMEOUT_S = 120;

// A token that someone typed into the address may hold a bare percent sign.
function unescaped(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

// The token comes in the fragment, which browsers never send, and is then taken out of the address.
export function takeToken() {
  const [, token, page] = location.hash.match(/^#token=(.*?)(?:&page=(.*))?$/) ?? [];
  if (token == null) return;
  sessionStorage.setItem("token", unescaped(token));
  history.replaceState(null, "", `#/${unescaped(page ?? "")}`);
}

// Whether this server has the console's pages too, and not only the game.
export const hasConsole = () => !document.querySelector("nav").hidden;

// A link to a page for someone else. The console's token can promote versions, so only the game's own is passed on.
export function shareable(page) {
  const token = !hasConsole() && sessionStorage.getItem("token");
  const fragment = token ? `token=${encodeURIComponent(token)}&page=${encodeURIComponent(page)}` : `/${page}`;
  return `${location.origin}${location.pathname}#${fragment}`;
}

async function request(path, options = {}) {
  const token = sessionStorage.getItem("token");
  if (/[^\x20-\xff]/.test(token)) throw Object.assign(new Error("That isn't the token."), { status: 401 });
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch((error) => {
    if (error.name === "TimeoutError") throw new Error(`The server hasn't answered in ${READ_TIMEOUT_S} seconds.`);
    throw new Error("The server can't be reached. Is `prowl up` or `prowl play` still running?");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw Object.assign(new Error(body.error ?? `The server answered ${response.status}.`), { empty: body.empty, status: response.status });
}

export const get = async (path) => (await request(path, { signal: AbortSignal.timeout(1000 * READ_TIMEOUT_S) })).json();
const post = async (path, body) => (await request(path, { method: "POST", body: JSON.stringify(body) })).json();

export async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path)).blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return `Saved ${name}.`;
}

// This page's address with some of its query changed. An empty value removes its key.
export function address(changes) {
  const [path, query] = location.hash.split("?");
  const parameters = new URLSearchParams(query);
  for (const [key, value] of Object.entries(changes)) {
    if (value === "" || value == null) parameters.delete(key);
    else parameters.set(key, value);
  }
  return `${path}?${parameters}`;
}

export const go = (changes) => location.assign(address(changes));

// Draws this page again, with a message above it.
export const refresh = (message, tone = "good") => void dispatchEvent(new CustomEvent("refresh", { detail: { message, tone } }));

// Sends a change. If someone else's change got in its way, the page is drawn again to show theirs.
export async function submit(path, body, describe) {
  try {
    refresh(describe(await post(path, body)));
  } catch (error) {
    if (error.status !== 409) throw error;
    refresh(error.message, "bad");
  }
}
