// One connection to the game. It holds the player's buttons, and notices when the server goes quiet.

const HEARTBEAT_MS = 500; // The held buttons are sent this often, so that the delay is measured while no key changes.
const SILENCE_S = 10; // The slowest game sends a frame every second.

function protocols() {
  const token = sessionStorage.getItem("token");
  const hex = token && Array.from(new TextEncoder().encode(token), (byte) => byte.toString(16).padStart(2, "0")).join("");
  return hex ? ["prowl", `token.${hex}`] : ["prowl"];
}

// With the same key, this tab gets its seat back even before the server has noticed that it was gone.
function seatKey() {
  if (!sessionStorage.getItem("seat")) sessionStorage.setItem("seat", crypto.getRandomValues(new Uint32Array(4)).join("-"));
  return sessionStorage.getItem("seat");
}

// `events.closed` is called once, with the reason if there is one, unless the caller itself leaves.
export function connect(who, events) {
  const address = new URL(`api/play/socket?${new URLSearchParams({ ...who, key: seatKey() })}`, location.href);
  address.protocol = address.protocol.replace("http", "ws");
  const socket = Object.assign(new WebSocket(address, protocols()), { binaryType: "arraybuffer" });
  let [held, serial, unanswered, turn, open, watchdog] = [[], 0, [], Promise.resolve(), true, null];

  function send(message) {
    if (socket.readyState !== WebSocket.OPEN) return false;
    socket.send(JSON.stringify(message));
    return true;
  }

  function hold(buttons) {
    held = buttons;
    unanswered = [...unanswered.slice(-200), [++serial, performance.now()]];
    send({ type: "input", held, serial });
  }

  function leave() {
    open = false;
    clearInterval(heartbeat);
    clearTimeout(watchdog);
    socket.close();
  }

  function fail(reason) {
    if (!open) return;
    leave();
    events.closed(reason);
  }

  function expectMore() {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => fail(`The server has sent nothing for ${SILENCE_S} seconds.`), 1000 * SILENCE_S);
  }

  async function handle(data) {
    if (!open) return;
    if (typeof data === "string") {
      const message = JSON.parse(data);
      return events[message.type]?.(message);
    }
    const end = 4 + new DataView(data).getUint32(0);
    const header = JSON.parse(new TextDecoder().decode(data.slice(4, end)));
    const [, sentAt] = unanswered.find(([sent]) => sent === header.serial) ?? [];
    unanswered = unanswered.filter(([sent]) => sent > header.serial);
    await events.frame(header, data.slice(end), sentAt && performance.now() - sentAt);
    send({ type: "received" });
  }

  // Events are handled one at a time and in order, so that no late frame can follow the closing.
  const inTurn = (work) => (turn = turn.then(work).catch(reportError));
  const heartbeat = setInterval(() => hold(held), HEARTBEAT_MS);
  socket.onmessage = ({ data }) => (expectMore(), inTurn(() => handle(data)));
  socket.onclose = ({ reason }) => inTurn(() => fail(reason));
  expectMore();
  return {
    leave,
    press: (button, down) => hold([...held.filter((other) => other !== button), ...(down ? [button] : [])].slice(-16)),
    releaseAll: () => hold([]),
    report: () => send({ type: "looked_wrong" }),
  };
}
