// When the page is drawn, and where focus goes if its element is taken away.

import { patch } from "./dom.js";

let describe = () => [];
let frame = 0;

export function show(describePage) {
  describe = describePage;
  addEventListener("scroll", drawSoon, { passive: true });
  addEventListener("resize", drawSoon);
  draw();
}

export function draw() {
  const focused = document.activeElement;
  const list = focused.closest("[data-list]")?.id;
  patch(document.getElementById("app"), describe());
  if (!focused.isConnected) (stopIn(list) ?? document.querySelector("h1")).focus({ preventScroll: true });
}

export function drawSoon() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    draw();
  });
}

/** The one item of a long list that Tab stops at. */
export function stopIn(list) {
  return document.getElementById(list)?.querySelector('[data-stop][tabindex="0"]');
}
