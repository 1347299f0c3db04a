// Long lists: which part is in view, and a cursor that the keyboard moves through all of it.

import { draw, drawSoon, stopIn } from "./screen.js";

const MARGIN_PX = 300;
const cursors = new Map();

/** The band of the element `id` that should be drawn, in its own pixels. */
export function band(id) {
  const element = document.getElementById(id);
  if (!element) drawSoon(); // It can be measured once it is there.
  const top = -(element?.getBoundingClientRect().top ?? 0);
  return { top: top - MARGIN_PX, bottom: top + innerHeight + MARGIN_PX };
}

/**
 * The position of a list's cursor, whose item must be drawn even when out of view, and the list's own properties.
 * The cursor stays with its key, or at its position if that key goes. `moves` adds keys: position => position.
 */
export function cursor(id, keys, moves = {}) {
  const old = cursors.get(id) ?? { at: 0 };
  const found = keys[old.at] === old.key ? old.at : keys.indexOf(old.key);
  const at = Math.max(0, found >= 0 ? found : Math.min(old.at, keys.length - 1));
  const put = (position) => cursors.set(id, { at: position, key: keys[position] });
  if (cursors.has(id) && keys.length) put(at);

  const steps = {
    ArrowDown: (from) => from + 1,
    ArrowUp: (from) => from - 1,
    PageDown: (from) => from + 10,
    PageUp: (from) => from - 10,
    Home: () => 0,
    End: () => keys.length - 1,
    ...moves,
  };
  function onkeydown(event) {
    if (!steps[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    put(Math.max(0, Math.min(keys.length - 1, steps[event.key](cursors.get(id)?.at ?? at))));
    draw();
    stopIn(id)?.focus({ preventScroll: true });
    stopIn(id)?.scrollIntoView({ block: "nearest" });
  }
  // The cursor also follows focus that a click or a screen reader moves.
  function onfocusin(event) {
    const position = keys.indexOf(event.target.closest("[data-stop]")?.dataset.stop);
    if (position < 0) return;
    put(position);
    drawSoon();
  }
  return { at, props: { id, "data-list": "", onkeydown, onfocusin } };
}
