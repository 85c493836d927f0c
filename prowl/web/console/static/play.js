// Live play: the seats, one seat's picture, and what people have reported.
import { get, hasConsole, refresh } from "./api.js";
import { badge, card, facts, faint, h, link, number, table } from "./dom.js";
import { keyPad, listenForKeys } from "./play_keys.js";
import { commentary, noticeLine, UNTIL_REPLACED } from "./play_notices.js";
import { screen } from "./play_screen.js";
import { pageOf, seating } from "./play_seats.js";
import { connect } from "./play_socket.js";

const FIGURES = ["Predicted score", "Last reward", "Health", "Round", "Ticks a second", "Delay"];

document.head.append(h("link", { rel: "stylesheet", href: "play.css" }));

export async function playPage(query) {
  const [lobby, reported] = await Promise.all([get("play"), get("play/reports")]);
  const plays = query.has("seat");
  const name = query.get("seat") ?? query.get("watch") ?? lobby.seats[0].name;
  const slot = lobby.seats.findIndex((seat) => seat.name === name);
  if (slot < 0) throw new Error(`There is no seat ${name}. The seats are ${lobby.seats.map((seat) => seat.name).join(", ")}.`);

  const buttons = plays ? lobby.seats[slot].buttons : [];
  const [answers, news] = [noticeLine(), commentary(plays ? "You are" : `${name} is`)];
  const [heading, view, seats] = [h("h1", {}, `Joining as ${name}…`), screen(slot), seating(lobby.seats, slot, answers.say)];
  const reports = h("div", {}, reportList(reported));
  const shown = Object.fromEntries(FIGURES.map((figure) => [figure, h("output", { "aria-label": figure, "aria-live": "off" }, "–")]));
  const rejoin = h("button", { class: "primary", hidden: true, onclick: () => open() }, "Rejoin");
  const watch = h("button", { hidden: true, onclick: () => location.assign(`#/${pageOf("watch", lobby.seats[slot])}`) }, "Watch instead");
  const listReports = () => get("play/reports").then((listed) => reports.replaceChildren(reportList(listed)), () => {});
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
      listReports();
    },
    async frame(header, picture, delay) {
      await view.draw(picture);
      view.element.classList.toggle("absent", !header.present && !header.ending);
      view.element.classList.toggle("ended", Boolean(header.ending));
      seats.update(header.taken, plays);
      news.follow(header);
      shown["Predicted score"].value = header.score.toFixed(1);
      shown["Last reward"].value = number(header.reward);
      shown.Health.value = header.present ? number(header.health) : "out";
      shown.Health.parentElement.hidden = shown.Health.parentElement.previousElementSibling.hidden = header.health == null;
      shown.Round.value = `${round.round}, step ${header.step} of ${round.steps}`;
      shown["Ticks a second"].value = `${header.ticks_per_s ?? "–"} of ${lobby.rate}`;
      if (delay != null) shown.Delay.value = `${Math.round(delay)} ms from key to frame`;
    },
    reported({ report, round, step, error }) {
      reporting = false;
      if (error) return answers.say(error, "bad");
      answers.say(`Report ${report.id} is saved, with round ${round} up to step ${step}. ${report.meaning}`, report.state === "waiting" ? "good" : "unsure");
      listReports();
    },
    closed(reason) {
      const lost = joined ? `The connection was lost.${plays ? " An agent has your seat until you rejoin." : ""}` : "The server can't be reached.";
      answers.say(`${reason || lost}${reporting ? " Your last report may not have been saved." : ""}`, "bad", UNTIL_REPLACED);
      setHeading(joined ? "Disconnected" : `Couldn't join as ${name}`);
      if (joined) seats.update([], false);
      view.stop();
      news.clear();
      [rejoin.hidden, watch.hidden] = [false, !(plays && reason)];
      // A browser hides why a socket was refused, so a plain request finds out whether the token has changed.
      if (!reason) get("links").catch(({ status }) => status === 401 && page.isConnected && refresh("The server's token has changed.", "bad"));
    },
  };

  const controls = {
    press: (button, down) => socket.press(button, down),
    releaseAll: () => socket.releaseAll(),
    report() {
      reporting = socket.report();
      if (reporting) answers.say("Saving your report…", "unsure", UNTIL_REPLACED);
      else answers.say("Your report wasn't sent, because you aren't connected. Rejoin first.", "bad", UNTIL_REPLACED);
    },
  };

  function open() {
    answers.clear();
    setHeading(`Joining as ${name}…`);
    [rejoin.hidden, watch.hidden, joined, reporting] = [true, true, false, false];
    socket = connect(plays ? { seat: name } : { watch: name }, events);
  }

  function start() {
    const left = new AbortController();
    for (const leaving of ["hashchange", "refresh"]) addEventListener(leaving, () => (left.abort(), socket.leave()), { signal: left.signal });
    scrollTo(0, 0);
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
    h("p", { class: "goal" }, h("strong", {}, "Goal: "), lobby.seats[slot].goal || "The simulator doesn't say what earns points. Watch Last reward to find out."),
    h("div", { class: "notices" }, news.element, answers.element, h("div", { class: "choices" }, rejoin, watch)),
    page,
    card("What looked wrong", reports),
  ];
}

function reportList(reports) {
  if (!reports.length) return faint("No report yet. One sends the last seconds to the miner, which checks them in the reference.");
  return table(["Report", "Seat", "Model", "Outcome"], reports.map((report) => [
    report.id, report.seat, `world_model@v${report.world_model}`,
    [badge(report.state), report.meaning, report.state === "confirmed" && hasConsole() && [" ", link(`failures/${report.episode}`, "Open it")]],
  ]));
}
