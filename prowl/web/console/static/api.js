// Talking to the server, and the address bar.

import { h } from "./dom.js";

// The token comes in the fragment, which browsers never send, and is then taken out of the address.
export function takeToken() {
  const [, token, page] = location.hash.match(/^#token=(.*?)(?:&page=(.*))?$/) ?? [];
  if (token == null) return;
  sessionStorage.setItem("token", decodeURIComponent(token));
  history.replaceState(null, "", `#/${decodeURIComponent(page ?? "")}`);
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
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The server can't be reached. Is `prowl up` or `prowl play` still running?");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw Object.assign(new Error(body.error ?? `The server answered ${response.status}.`), { empty: body.empty });
}

export const get = async (path) => (await request(path)).json();
export const post = async (path, body) => (await request(path, { method: "POST", body: JSON.stringify(body) })).json();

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
export const refresh = (message) => void dispatchEvent(new CustomEvent("refresh", { detail: message }));
