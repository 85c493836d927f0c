// The seats of live play: who has each, and links that take one or watch it.

import { hasConsole, shareable } from "./api.js";
import { faint, h } from "./dom.js";

const COPY_BY_HAND_S = 30;

export const pageOf = (how, seat) => `play?${new URLSearchParams({ [how]: seat.name })}`;

// Browsers have no clipboard for a page on plain HTTP beyond loopback, so there the link stays long enough to select.
async function share(page, say) {
  const address = shareable(page);
  const copied = await navigator.clipboard?.writeText(address).then(() => true, () => false);
  const caveat = hasConsole() && sessionStorage.getItem("token") ? " It leaves out the console's token. For guests, run `prowl play`." : "";
  say(`${copied ? "Copied" : "Its link"}: ${address}${caveat}`, "good", copied ? undefined : COPY_BY_HAND_S);
}

export function seating(seats, own, say) {
  const rows = seats.map((seat, slot) => {
    const goTo = (how, verb) => h("a", { href: `#/${pageOf(how, seat)}`, "aria-label": `${verb} ${seat.name}` }, verb.toLowerCase());
    const copier = (how, text, label) =>
      h("button", { onclick: (event) => (event.target.blur(), share(pageOf(how, seat), say)), "aria-label": `${label} ${seat.name}` }, text);
    const [take, invite, holder] = [goTo("seat", "Take"), copier("seat", "invite", "Link to"), h("span", { class: "faint" })];
    const element = h("span", { class: "seat" },
      h("span", { class: "name", "aria-current": slot === own && "true" }, seat.name), holder,
      take, goTo("watch", "Watch"), invite, copier("watch", "share view", "Watcher's link to"));
    return { element, take, invite, holder };
  });
  const update = (taken, plays) => rows.forEach(({ take, invite, holder }, slot) => {
    take.hidden = invite.hidden = taken.includes(slot);
    const text = take.hidden ? (plays && slot === own ? "you" : "a person") : "";
    if (holder.textContent !== text) holder.textContent = text;
  });
  update(seats.flatMap((seat, slot) => (seat.taken ? [slot] : [])), false);
  const teams = [...new Set(seats.map((seat) => seat.team))].map((team) => [
    team !== "all" && h("h3", {}, team),
    h("div", { class: "seats" }, rows.filter((_, slot) => seats[slot].team === team).map((row) => row.element)),
  ]);
  return { update, element: [faint("Agents play the seats that nobody has."), teams] };
}
