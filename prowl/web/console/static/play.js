// Live play: the seats, one seat's picture, and what people have reported.
import { get, hasConsole, shareable } from "./api.js";
import { badge, card, facts, faint, h, link, notice, number, table, tell } from "./dom.js";
import { keyPad, listenForKeys } from "./play_keys.js";
import { screen } from "./play_screen.js";
import { connect } from "./play_socket.js";

const NEWS_MS = 5000;
const FIGURES = ["Predicted score", "Health", "Round", "Ticks a second", "Delay"];
const pageOf = (how, seat) => `play?${new URLSearchParams({ [how]: seat.name })}`;

export async function playPage(query) {
  const [lobby, reported] = await Promise.all([get("play"), get("play/reports")]);
  const plays = query.has("seat");
  const name = query.get("seat") ?? query.get("watch") ?? lobby.seats[0].name;
  const slot = lobby.seats.findIndex((seat) => seat.name === name);
  if (slot < 0) throw new Error(`There is no seat ${name}. The seats are ${lobby.seats.map((seat) => seat.name).join(", ")}.`);

  const buttons = plays ? lobby.seats[slot].buttons : [];
  const [heading, view, seats] = [h("h1", {}, `Joining as ${name}…`), screen(slot), seating(lobby.seats, slot)];
  const [reports, place, news] = [h("div", {}, reportList(reported)), notice(), commentary(plays ? "You are" : `${name} is`)];
  const shown = Object.fromEntries(FIGURES.map((figure) => [figure, h("output", { "aria-label": figure, "aria-live": "off" }, "–")]));
  const rejoin = h("button", { class: "primary", hidden: true, onclick: () => open() }, "Rejoin");
  let socket, round, joined, reporting;

  function setHeading(text) {
    heading.textContent = text;
    document.title = `${text} · Prowl`;
  }

  const events = {
    round(message) {
      round = message;
      view.begin(round);
      news.begin(round);
      if (!joined) setHeading(`${plays ? "Playing" : "Watching"} ${name}`);
      joined = true;
    },
    async frame(header, picture, delay) {
      await view.draw(picture);
      view.element.classList.toggle("absent", !header.present);
      seats.update(header.taken, plays);
      news.follow(header);
      shown["Predicted score"].value = header.score.toFixed(1);
      shown.Health.value = header.present ? number(header.health) : "out";
      shown.Health.parentElement.hidden = shown.Health.parentElement.previousElementSibling.hidden = header.health == null;
      shown.Round.value = `${round.round}, step ${header.step} of ${round.steps}`;
      shown["Ticks a second"].value = `${header.ticks_per_s ?? "–"} of ${lobby.rate}`;
      if (delay != null) shown.Delay.value = `${Math.round(delay)} ms from key to frame`;
    },
    reported({ report, error }) {
      reporting = false;
      if (error) return tell(place, error, "bad");
      tell(place, `Report ${report.id} is saved. ${report.meaning}`, report.state === "waiting" ? "good" : "unsure");
      get("play/reports").then((listed) => reports.replaceChildren(reportList(listed)), () => {});
    },
    closed(reason) {
      const lost = joined ? `The connection was lost.${plays ? " An agent has your seat until you rejoin." : ""}` : "The server can't be reached.";
      tell(place, `${reason || lost}${reporting ? " Your last report may not have been saved." : ""}`, "bad");
      setHeading(joined ? "Disconnected" : `Couldn't join as ${name}`);
      if (joined) seats.update([], false);
      view.stop();
      news.clear();
      rejoin.hidden = false;
    },
  };

  const controls = {
    press: (button, down) => socket.press(button, down),
    releaseAll: () => socket.releaseAll(),
    report() {
      reporting = socket.report();
      if (!reporting) tell(place, "Your report wasn't sent, because you aren't connected. Rejoin first.", "bad");
    },
  };

  function open() {
    tell(place, "", "");
    setHeading(`Joining as ${name}…`);
    [rejoin.hidden, joined, reporting] = [true, false, false];
    socket = connect(plays ? { seat: name } : { watch: name }, events);
  }

  function start() {
    const left = new AbortController();
    addEventListener("hashchange", () => (left.abort(), socket.leave()), { once: true });
    listenForKeys(buttons, controls, left.signal);
    open();
  }

  const page = h("div", { class: "play" },
    card(null, view.element),
    h("div", {},
      card("Keys", keyPad(buttons, controls)),
      card(null, facts(Object.entries(shown)), faint("The score adds up the rewards that the learned world predicts for this seat in this round. The simulator hasn't confirmed them.")),
      card("Seats", seats.element)));
  // The game is joined only if this page is the one that gets shown.
  setTimeout(() => page.isConnected && start());
  return [
    heading,
    h("p", { class: "goal" }, h("strong", {}, "Goal: "), lobby.seats[slot].goal || "Earn as much reward as you can."),
    h("div", { class: "notices" }, news.element, place, rejoin),
    page,
    card("What looked wrong", reports),
  ];
}

// Says when the seat's player falls or leaves play, and when a round ends. `subject` is "You are" or "NAME is".
function commentary(subject) {
  const element = notice();
  let round, last, wasOut, timer;
  const clear = () => (clearTimeout(timer), tell(element, "", ""));

  function say(text, tone, lasting = false) {
    clearTimeout(timer);
    tell(element, text, tone);
    if (!lasting) timer = setTimeout(clear, NEWS_MS);
  }

  function begin(next) {
    if (last) say(`Round ${round.round} ended after ${last.step} steps, with a predicted score of ${last.score.toFixed(1)}. Round ${next.round} has begun.`, "unsure");
    [round, last, wasOut] = [next, null, false];
  }

  function follow(header) {
    const out = !header.present || (header.health != null && header.health <= 0);
    if (out && !wasOut) say(header.present ? `${subject} down, with no health left.` : `${subject} out of play.`, "bad", true);
    if (wasOut && !out) say(`${subject} back in play, after going down in step ${wasOut.step}.`, "unsure");
    [last, wasOut] = [header, out && (wasOut || header)];
  }

  return { element, begin, follow, clear: () => (clear(), (last = null)) };
}

function seating(seats, own) {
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
  const update = (taken, plays) => rows.forEach(({ take, holder }, slot) => {
    take.hidden = taken.includes(slot);
    const text = take.hidden ? (plays && slot === own ? "you" : "a person") : "";
    if (holder.textContent !== text) holder.textContent = text;
  });
  update(seats.flatMap((seat, slot) => (seat.taken ? [slot] : [])), false);
  const teams = [...new Set(seats.map((seat) => seat.team))].map((team) => [
    team !== "all" && h("h3", {}, team),
    h("div", { class: "seats" }, rows.filter((_, slot) => seats[slot].team === team).map((row) => row.element)),
  ]);
  return { update, element: [faint("Agents play the seats that nobody has. Choose a name to watch it."), teams, place] };
}

function reportList(reports) {
  if (!reports.length) return faint("No report yet. One sends the last seconds to the miner, which checks them in the reference.");
  return table(["Report", "Seat", "Model", "Outcome"], reports.map((report) => [
    report.id, report.seat, `world_model@v${report.world_model}`,
    [badge(report.state), report.meaning, report.state === "confirmed" && hasConsole() && [" ", link(`failures/${report.episode}`, "Open it")]],
  ]));
}
