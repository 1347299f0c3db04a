// Racks, nodes and devices.

import { h } from "../dom.js";
import { count, matcher, number, sum } from "../format.js";
import { href } from "../route.js";
import { about, remembering, rows } from "../store.js";
import { HEALTHS, cell, empty, filterBox, heading, optionSetter } from "../widgets.js";
import { band, cursor } from "../windowing.js";
import { NODE_PX, across, inRackOrder, layOut } from "./racks.js";

const CELLS_SHOWN = 16;
const TROUBLE = ["x", "!", "-"];
const CHOICES = new Map([
  ["", ["All nodes", () => true]],
  ["devices", ["With devices", (node) => node.fills.length > 0]],
  ["free", ["With a free device", (node) => freeOn(node) > 0]],
  ["trouble", ["Needing attention", (node) => node.closed || node.noted || /[^.]/.test(node.healths)]],
]);

const ordered = remembering(inRackOrder);
const laidOut = remembering(layOut);
const chosen = remembering((nodes, filter, choice) => {
  const matches = matcher(filter);
  const [, accepts] = CHOICES.get(choice);
  return nodes.filter((node) => accepts(node) && matches(node.name, node.rack, node.model));
});
const totals = remembering((nodes) => ({
  racks: new Set(nodes.map((node) => node.rack).filter(Boolean)).size,
  devices: sum(nodes.map((node) => node.fills.length)),
  used: sum(nodes.map((node) => sum(node.fills))) / 100,
  free: sum(nodes.map(freeOn)),
  trouble: TROUBLE.map((health) => sum(nodes.map((node) => countOf(node, health)))),
}));

export function mapPage(route) {
  const all = ordered(rows("nodes"));
  const choice = CHOICES.has(route.options.get("show")) ? route.options.get("show") : "";
  const nodes = chosen(all, route.options.get("filter") ?? "", choice);
  const options = [...CHOICES].map(([value, [text]]) => h("option", { value }, text));
  const rackless = all.length > 0 && !totals(all).racks;
  return [
    h("div", { class: "unseen" }, heading("", "Map")),
    summary(all),
    h(
      "div",
      { key: "tools", class: "tools" },
      filterBox(route, "Filter by node, rack or model"),
      h("select", { "aria-label": "Show", value: choice, onchange: optionSetter("show") }, options),
      h(
        "span",
        { role: "status", class: "quiet" },
        nodes.length < all.length && `${number(nodes.length)} of ${count(all.length, "node")}`,
      ),
      legend(),
    ),
    rackless &&
      h("p", { class: "quiet" }, `No node has the label ${about().rackLabel}. Name another with --rack-label.`),
    nodes.length ? map(nodes) : empty(all.length ? "No node matches." : "There are no nodes."),
  ];
}

function summary(nodes) {
  const {
    racks,
    devices,
    used,
    free,
    trouble: [faulty, warned, closed],
  } = totals(nodes);
  const waiting = rows("waiting").length;
  const gangs = rows("gangs").filter((gang) => gang.state !== "CREATED").length;
  const tile = (title, value, note, props) =>
    h(
      props?.href ? "a" : "div",
      { class: "tile", ...props },
      h("span", null, title),
      h("strong", null, value),
      h("span", null, note),
    );
  return h(
    "section",
    { class: "summary", "aria-label": "Summary" },
    tile(
      "Allocated",
      `${Math.round((100 * used) / (devices || 1))}%`,
      `${number(Math.round(used * 10) / 10)} of ${count(devices, "device")}`,
    ),
    tile("Nodes", number(nodes.length), `in ${count(racks, "rack")}`),
    tile("Free devices", number(free), "whole, and in service", { href: "#/map?show=free" }),
    tile("Faulty devices", number(faulty), `also ${count(warned, "warning")} and ${number(closed)} closed`, {
      href: "#/map?show=trouble",
      class: faulty ? "tile bad" : "tile",
    }),
    tile("Waiting pods", number(waiting), `${count(gangs, "gang")} not yet whole`, { href: href("waiting") }),
  );
}

function legend() {
  const entries = [
    [0, ".", "Free"],
    [45, ".", "Shared"],
    [100, ".", "Full"],
    [0, "!", "Warning"],
    [0, "x", "Faulty"],
    [0, "-", "Closed"],
  ];
  return h(
    "ul",
    { class: "legend", "aria-label": "Legend" },
    entries.map(([fill, health, text]) => h("li", null, cell(fill, health), text)),
  );
}

function map(nodes) {
  const width = document.getElementById("map")?.clientWidth ?? innerWidth;
  const { cards, columns, height, keys } = laidOut(nodes, width);
  const moves = { ArrowLeft: -1, ArrowRight: 1, PageUp: -columns, PageDown: columns };
  const steps = Object.entries(moves).map(([key, step]) => [key, (from) => across(cards, from, step)]);
  const { at, props } = cursor("map", keys, Object.fromEntries(steps));
  const { top, bottom } = band("map");
  const inView = (card) => card.top < bottom && card.top + card.height > top;
  const hasCursor = (card) => card.first <= at && at < card.first + card.nodes.length;
  return h(
    "div",
    {
      ...props,
      key: "map",
      role: "group",
      "aria-label": "Nodes by rack. Arrow keys move.",
      style: { height: `${height}px` },
    },
    cards.filter((each) => inView(each) || hasCursor(each)).map((each) => card(each, keys[at])),
  );
}

function card({ rack, part, nodes, left, top, width, height }, stop) {
  const title = `${rack || "No rack"}${part > 1 ? ` (part ${part})` : ""}`;
  const models = [...new Set(nodes.map((node) => node.model).filter(Boolean))].join(", ");
  const style = {
    left: `${left}px`,
    top: `${top}px`,
    width: `${width}px`,
    height: `${height}px`,
    "--node-height": `${NODE_PX}px`,
    "--cells": Math.min(CELLS_SHOWN, Math.max(8, ...nodes.map((node) => node.fills.length))),
  };
  return h(
    "div",
    { key: `${rack} ${part}`, class: "rack panel", role: "group", "aria-label": title, style },
    h("div", { class: "title" }, h("h2", null, title), h("span", { title: models }, models)),
    nodes.map((node) => line(node, node.name === stop)),
  );
}

function line(node, isStop) {
  const { name, fills, healths } = node;
  const use = fills.length ? `${Math.round(sum(fills) / fills.length)}%` : "";
  const flag = node.closed ? "closed" : node.noted && "see notes";
  const trouble = TROUBLE.filter((health) => countOf(node, health));
  const label = [
    name,
    fills.length ? `${use} of ${count(fills.length, "device")} allocated` : "no devices",
    ...trouble.map((health) => `${countOf(node, health)} ${HEALTHS[health].text.toLowerCase()}`),
    flag,
  ]
    .filter(Boolean)
    .join(", ");
  // Where not all fit, those in trouble come first.
  const order = [...fills.keys()];
  if (order.length > CELLS_SHOWN) order.sort((a, b) => (healths[a] === ".") - (healths[b] === "."));
  const cells = order.slice(0, CELLS_SHOWN).map((index) => cell(fills[index], healths[index]));
  return h(
    "a",
    {
      key: name,
      class: "node",
      href: href("node", name),
      "data-stop": name,
      tabindex: isStop ? 0 : -1,
      "aria-label": label,
      title: label,
    },
    h("span", { class: "name" }, h("bdi", null, name), flag && h("small", null, flag)),
    fills.length ? h("span", { class: "cells" }, cells) : h("span", { class: "quiet" }, "no devices"),
    h("span", { class: "use" }, use),
  );
}

function countOf(node, health) {
  return node.healths.split(health).length - 1;
}

function freeOn(node) {
  return node.closed ? 0 : node.fills.filter((fill, index) => fill === 0 && ".!".includes(node.healths[index])).length;
}
