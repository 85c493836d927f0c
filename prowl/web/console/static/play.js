// Live play: the seats, one seat's picture, and what people have reported.
import { get, hasConsole, shareable } from "./api.js";
import { badge, card, facts, faint, h, link, notice, number, table, tell } from "./dom.js";
import { WRONG_KEY, connect } from "./play_socket.js";
import { screen } from "./play_screen.js";

const KEY_NAMES = { ArrowUp: "↑", ArrowRight: "→", ArrowDown: "↓", ArrowLeft: "←" };
const keyCap = (code) => h("kbd", {}, KEY_NAMES[code] ?? code.replace(/^(Key|Digit)/, ""));
const pageOf = (how, seat) => `play?${new URLSearchParams({ [how]: seat.name })}`;

export async function playPage(query) {
  const [lobby, reported] = await Promise.all([get("play"), get("play/reports")]);
  const plays = query.has("seat");
  const name = query.get("seat") ?? query.get("watch") ?? lobby.seats[0].name;
  const slot = lobby.seats.findIndex((each) => each.name === name);
  if (slot < 0) throw new Error(`There is no seat ${name}. The seats are ${lobby.seats.map((each) => each.name).join(", ")}.`);

  const { buttons } = lobby.seats[slot];
  const [view, seats, reports, place] = [screen(slot), seating(lobby.seats, slot, plays), h("div", {}, reportList(reported)), notice()];
  const shown = Object.fromEntries(["Health", "Score", "Round", "Ticks a second", "Delay"].map((each) => [each, h("output", { "aria-label": each, "aria-live": "off" }, "–")]));
  const rejoin = h("button", { class: "primary", hidden: true, onclick: () => open() }, "Rejoin");
  let socket, round;

  const events = {
    round: (message) => view.begin((round = message)),
    async frame(header, picture, delay) {
      await view.draw(picture);
      view.element.classList.toggle("absent", !header.present);
      seats.update(header.taken);
      shown.Health.value = header.present ? number(header.health) : "out";
      shown.Score.value = header.score.toFixed(1);
      shown.Round.value = `${round.round}, step ${header.step} of ${round.steps}`;
      shown["Ticks a second"].value = `${header.ticks_per_s ?? "–"} of ${lobby.rate}`;
      if (delay != null) shown.Delay.value = `${Math.round(delay)} ms from key to frame`;
    },
    async reported({ report, error }) {
      if (error) return tell(place, error, "bad");
      tell(place, `Report ${report.id} is saved. ${report.meaning}`, report.state === "waiting" ? "good" : "unsure");
      reports.replaceChildren(reportList(await get("play/reports")));
    },
    closed(reason) {
      tell(place, reason || `The connection was lost.${plays ? " An agent has your seat until you rejoin." : ""}`, "bad");
      rejoin.hidden = false;
    },
  };

  function open() {
    tell(place, "", "");
    rejoin.hidden = true;
    socket = connect(plays ? { seat: name } : { watch: name }, plays ? buttons : [], events);
  }

  const page = h("div", { class: "play" },
    card(null, view.element, place, rejoin),
    h("div", {},
      card(null, facts(Object.entries(shown))),
      card("Keys", h("div", { class: "keys" },
        plays && buttons.map((each) => h("span", {}, each.keys.map(keyCap), each.label)),
        h("span", {}, keyCap(WRONG_KEY), h("button", { onclick: (event) => (socket.report(), event.target.blur()) }, "That looked wrong")))),
      card("Seats", seats.element)));
  // Only if this page is the one that gets shown.
  setTimeout(() => page.isConnected && open());
  return [h("h1", {}, plays ? `Playing ${name}` : `Watching ${name}`), page, card("What looked wrong", reports)];
}

function seating(seats, own, plays) {
  const place = notice();
  const rows = seats.map((seat, slot) => {
    const take = h("a", { href: `#/${pageOf("seat", seat)}`, "aria-label": `Take ${seat.name}` }, "take");
    const copy = async (event) => {
      event.target.blur();
      const address = shareable(pageOf("seat", seat));
      const copied = await navigator.clipboard?.writeText(address).then(() => true, () => false);
      const caveat = hasConsole() && sessionStorage.getItem("token") ? " It leaves out the console's token. For guests, run `prowl play`." : "";
      tell(place, `${copied ? "Copied" : "Its link"}: ${address}${caveat}`, "good");
    };
    const holder = h("span", { class: "faint" });
    const element = h("span", { class: "seat" },
      h("a", { href: `#/${pageOf("watch", seat)}`, title: "Watch", "aria-current": slot === own && "true" }, seat.name), holder, take,
      h("button", { onclick: copy, "aria-label": `Link to ${seat.name}` }, "link"));
    return { element, take, holder };
  });
  const update = (taken) => rows.forEach(({ take, holder }, slot) => {
    take.hidden = taken.includes(slot);
    const text = take.hidden ? (plays && slot === own ? "you" : "a person") : "";
    if (holder.textContent !== text) holder.textContent = text;
  });
  update(seats.flatMap((each, slot) => (each.taken ? [slot] : [])));
  const teams = [...new Set(seats.map((each) => each.team))].map((team) => [
    team !== "all" && h("h3", {}, team),
    h("div", { class: "seats" }, rows.filter((_, slot) => seats[slot].team === team).map((each) => each.element)),
  ]);
  return { update, element: [faint("Agents play the seats that nobody has. Choose a name to watch it."), teams, place] };
}

function reportList(reports) {
  if (!reports.length) return faint("No report yet. One sends the last seconds to the miner, which checks them in the reference.");
  return table(["Report", "Seat", "Model", "Outcome"], reports.map((each) => [
    each.id, each.seat, `world_model@v${each.world_model}`,
    [badge(each.state), each.meaning, each.state === "confirmed" && hasConsole() && [" ", link(`failures/${each.episode}`, "Open it")]],
  ]));
}
