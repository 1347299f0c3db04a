// The frame around every page, and moving between pages.

import { connection, follow, poll, takeToken } from "./connection.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { gangPage, gangsPage } from "./pages/gangs.js";
import { instancePage, instancesPage } from "./pages/instances.js";
import { mapPage } from "./pages/map.js";
import { nodePage } from "./pages/node.js";
import { podPage } from "./pages/pod.js";
import { queuesPage } from "./pages/queues.js";
import { waitingPage } from "./pages/waiting.js";
import { currentRoute, href, readAddress } from "./route.js";
import { draw, show, stopIn } from "./screen.js";
import { about, rows } from "./store.js";
import { empty, heading } from "./widgets.js";

const LISTS = new Map([
  ["map", { title: "Map", describe: mapPage }],
  ["waiting", { title: "Waiting", describe: waitingPage, counted: true }],
  ["gangs", { title: "Gangs", describe: gangsPage, counted: true }],
  ["instances", { title: "Instances", describe: instancesPage, counted: true }],
  ["queues", { title: "Queues", describe: queuesPage }],
]);
const THINGS = new Map([
  ["node", { title: "Node", describe: nodePage }],
  ["pod", { title: "Pod", describe: podPage }],
  ["gang", { title: "Gang", describe: gangPage }],
  ["instance", { title: "Instance", describe: instancePage }],
]);
const ALARMS = {
  lost: "The connection to moorage dashboard is lost, so this page may be out of date. Trying again…",
  refused: "This browser lacks the token. Open the address that moorage dashboard printed when it started.",
};

const departures = new Map(); // By history entry: how far it was scrolled, and the list that had focus.
let entry;
let arriving;

function page(route) {
  const list = LISTS.get(route.page);
  const thing = THINGS.get(route.page);
  if (!list && !thing) return [heading("", "No such page"), empty("Choose one from the top.")];
  const title = thing ? heading(thing.title, route.name) : heading("", list.title);
  if (connection.state === "refused" && !about()) return [title];
  if (!about()?.synced || (thing && !connection.detail)) return [title, empty("Reading the cluster…")];
  if (list) return list.describe(route);
  if (connection.detail.body) return thing.describe(route.name, connection.detail.body);
  return [title, empty(`There is no such ${route.page} now${route.page === "pod" ? ", or it has failed" : ""}.`)];
}

function frame() {
  const route = currentRoute();
  const { cluster, outage, notices = [] } = about() ?? {};
  const alarm = ALARMS[connection.state] ?? (outage && `This page may be out of date: ${outage}`);
  const state = alarm ? "Offline" : connection.state === "live" ? "Live" : "Connecting";
  const tabs = [...LISTS].map(([name, { title, counted }]) => {
    const amount = counted && rows(name).length > 0 && h("span", { class: "count" }, number(rows(name).length));
    return h("a", { href: href(name), "aria-current": route.page === name && "page" }, title, " ", amount);
  });
  document.title = `${route.name || LISTS.get(route.page)?.title || "No such page"} · Moorage`;
  return [
    h(
      "header",
      null,
      h("button", { class: "skip", onclick: () => document.querySelector("h1").focus() }, "Skip to the content"),
      h("span", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "Moorage"),
      h("nav", { "aria-label": "Pages" }, tabs),
      h("span", { class: "cluster" }, cluster),
      h("span", { role: "status", class: `state ${state.toLowerCase()}` }, state),
      h("div", { role: "alert", class: "alarm" }, alarm),
    ),
    h(
      "main",
      { key: route.path },
      notices.length > 0 &&
        h(
          "ul",
          { class: "notices", "aria-label": "Notices" },
          notices.map((text) => h("li", null, text)),
        ),
      page(route),
    ),
  ];
}

function navigate() {
  if (entry) departures.set(entry, { top: scrollY, list: document.activeElement.closest("[data-list]")?.id });
  takeToken();
  readAddress();
  if (!history.state) history.replaceState(crypto.randomUUID(), "");
  arriving = entry && (departures.get(history.state) ?? { top: 0 });
  entry = history.state;
  const route = currentRoute();
  follow(THINGS.has(route.page) ? route : null);
}

/** Once a page has its content, Back finds it as it was left. */
function update() {
  draw();
  if (!arriving || (THINGS.has(currentRoute().page) && !connection.detail)) return;
  scrollTo(0, arriving.top);
  (stopIn(arriving.list) ?? document.querySelector("h1")).focus({ preventScroll: true });
  arriving = null;
}

addEventListener("hashchange", () => {
  navigate();
  update();
});
addEventListener("keydown", (event) => {
  const filter = document.getElementById("filter");
  if (event.key !== "/" || !filter || event.target === filter || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  filter.focus();
});
history.scrollRestoration = "manual";
navigate();
show(frame);
poll(update);
