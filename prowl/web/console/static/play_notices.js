// What live play tells its player. Notices float above the page, so they never move the picture or the keys.

import { notice, tell } from "./dom.js";

const NOTICE_S = 6;
export const UNTIL_REPLACED = Infinity;

// One line of notice, which goes by itself.
export function noticeLine() {
  const element = notice();
  let timer;
  function say(text, tone, seconds = NOTICE_S) {
    clearTimeout(timer);
    tell(element, text, tone);
    if (seconds !== UNTIL_REPLACED) timer = setTimeout(clear, 1000 * seconds);
  }
  const clear = () => say("", "", UNTIL_REPLACED);
  return { element, say, clear };
}

const ENDINGS = {
  terminated: ["The world ended it, as it does after a crash, a fall or a win.", "unsure"],
  truncated: ["Time ran out.", "unsure"],
  abandoned: ["The model's prediction broke down.", "bad"],
};

// Says when the seat's player falls or leaves play, and how a round ended. `subject` is "You are" or "NAME is".
export function commentary(subject) {
  const { element, say, clear } = noticeLine();
  let round, ended, wasOut;
  function begin(next) {
    if (ended) say(`Round ${next.round} has begun.`, "good", 1.5);
    else clear();
    [round, ended, wasOut] = [next, false, false];
  }
  function follow({ ending, step, score, present, health }) {
    if (ended) return;
    if (ending) {
      const [how, tone] = ENDINGS[ending];
      ended = true;
      return say(`Round ${round.round} ended at step ${step}, with a predicted score of ${score.toFixed(1)}. ${how}`, tone, UNTIL_REPLACED);
    }
    const out = !present || (health != null && health <= 0);
    if (out && !wasOut) say(present ? `${subject} down, with no health left.` : `${subject} out of play.`, "bad", UNTIL_REPLACED);
    if (wasOut && !out) say(`${subject} back in play, after going down in step ${wasOut.step}.`, "unsure");
    wasOut = out && (wasOut || { step });
  }
  return { element, begin, follow, clear: () => (clear(), (ended = false)) };
}
