// One connection to the game, with the keyboard. It ends when the page is left.
export const WRONG_KEY = "KeyX";
const HEARTBEAT_MS = 500; // so that the delay is measured while no key changes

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

export function connect(who, buttons, events) {
  const address = new URL(`api/play/socket?${new URLSearchParams({ ...who, key: seatKey() })}`, location.href);
  address.protocol = address.protocol.replace("http", "ws");
  const socket = Object.assign(new WebSocket(address, protocols()), { binaryType: "arraybuffer" });
  const ended = new AbortController();
  const send = (message) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(message));
  const listen = (name, handler) => addEventListener(name, handler, { signal: ended.signal });
  const report = () => send({ type: "looked_wrong" });
  let [held, serial, unanswered, turn] = [[], 0, [], Promise.resolve()];

  function hold(now) {
    held = now;
    unanswered = [...unanswered.slice(-200), [++serial, performance.now()]];
    send({ type: "input", held, serial });
  }

  function onKey(event) {
    const [down, button] = [event.type === "keydown", buttons.findIndex((each) => each.keys.includes(event.code))];
    if (down && (event.ctrlKey || event.metaKey || event.altKey)) return;
    if (button < 0) return down && !event.repeat && event.code === WRONG_KEY && report();
    event.preventDefault();
    if (!event.repeat) hold([...held.filter((each) => each !== button), ...(down ? [button] : [])].slice(-16));
  }

  async function handle(data) {
    if (typeof data === "string") {
      const message = JSON.parse(data);
      return events[message.type]?.(message);
    }
    const end = 4 + new DataView(data).getUint32(0);
    const header = JSON.parse(new TextDecoder().decode(data.slice(4, end)));
    const [, sentAt] = unanswered.find(([each]) => each === header.serial) ?? [];
    unanswered = unanswered.filter(([each]) => each > header.serial);
    await events.frame(header, data.slice(end), sentAt && performance.now() - sentAt);
    send({ type: "received" });
  }

  const heartbeat = setInterval(() => hold(held), HEARTBEAT_MS);
  ended.signal.addEventListener("abort", () => (clearInterval(heartbeat), socket.close()));
  socket.onmessage = ({ data }) => (turn = turn.then(() => handle(data)).catch(reportError));
  socket.onclose = ({ reason }) => {
    if (!ended.signal.aborted) events.closed(reason);
    ended.abort();
  };
  listen("keydown", onKey);
  listen("keyup", onKey);
  listen("blur", () => hold([]));
  listen("hashchange", () => ended.abort());
  return { report };
}
