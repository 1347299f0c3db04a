// Small parts that several pages share.

import { h } from "./dom.js";
import { href, setOption } from "./route.js";
import { draw } from "./screen.js";

export const HEALTHS = {
  ".": { name: "well", text: "In service", glyph: "" },
  "!": { name: "warned", text: "Serving with a fault", glyph: "!" },
  "-": { name: "closed", text: "Closed", glyph: "–" },
  x: { name: "faulty", text: "Faulty", glyph: "✕" },
};
const TONES = {
  good: ["Running", "Succeeded", "CREATED"],
  bad: ["Failed", "Invalid", "InvalidRequest", "Unready", "Gone", "RESCHEDULING"],
};

export function link(page, name, text = name) {
  return name && h("a", { href: href(page, name) }, text);
}

export function links(page, names) {
  return (
    names.length > 0 &&
    h(
      "span",
      { class: "links" },
      names.map((name) => link(page, name)),
    )
  );
}

/** Use is the height of the fill, and health a pattern and a glyph. The words are beside it. */
export function cell(fill, health) {
  const { name, glyph } = HEALTHS[health];
  const props = { class: `cell ${name}${fill === 100 ? " full" : ""}`, style: { "--fill": `${fill}%` } };
  return h("span", { ...props, "aria-hidden": "true" }, glyph);
}

export function badge(text) {
  const tone = Object.keys(TONES).find((each) => TONES[each].includes(text)) ?? "idle";
  return text && h("span", { class: `badge ${tone}` }, text);
}

export function heading(kind, name, ...extras) {
  const title = h("h1", { tabindex: -1 }, kind && h("span", { class: "kind" }, kind, " "), name);
  return h("div", { class: "heading" }, title, extras);
}

export function section(title, ...content) {
  return h("section", { key: title, "aria-label": title }, h("h2", null, title), content);
}

export function empty(text) {
  return h("p", { key: "empty", class: "empty" }, text);
}

export function callout(title, text) {
  return text && h("div", { key: title, class: "callout" }, h("strong", null, title), h("p", null, text));
}

/** Facts with no value are left out. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value || value === 0);
  const pairs = known.map(([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, value)));
  return h("dl", { class: "facts" }, pairs);
}

export function filterBox(route, hint) {
  const props = { id: "filter", type: "search", placeholder: hint, "aria-label": hint, "aria-keyshortcuts": "/" };
  return h("input", { ...props, value: route.options.get("filter") ?? "", oninput: optionSetter("filter") });
}

export function optionSetter(name) {
  return (event) => {
    setOption(name, event.target.value);
    draw();
  };
}
