// One node: its devices, their pods and faults, and what has happened to them.

import { h } from "../dom.js";
import { gib, moment, number } from "../format.js";
import { shortTable } from "../tables.js";
import { HEALTHS, callout, cell, empty, facts, heading, link, links, section } from "../widgets.js";

export function nodePage(name, { view, rack, states, reports, history, pods }) {
  const indexes = new Map(view.devices.map((device) => [device.id, device.index]));
  const deviceName = (id) => (indexes.has(id) ? `Device ${indexes.get(id)}` : id || "The node");
  const faults = Object.entries(reports).flatMap(([id, report]) =>
    (report.faults ?? []).map((fault) => [
      `${id} ${fault.code}`,
      moment(fault.since),
      deviceName(id),
      fault.code,
      fault.level,
      fault.meaning,
      report.phase ?? "InService",
    ]),
  );
  const past = history
    .map((each, at) => [at, moment(each.at), deviceName(each.device), each.kind, each.text])
    .reverse();
  return [
    heading("Node", name),
    facts({
      Rack: rack,
      Model: [...new Set(view.devices.map((device) => device.model || device.vendor))].join(", "),
      CPU: `${number(view.cpuMilli.used / 1000)} of ${number(view.cpuMilli.total / 1000)}`,
      Memory: memory(view.memoryMiB),
      Pods: view.pods,
    }),
    view.notes.length > 0 &&
      callout(
        "Notes",
        view.notes.map((note) => h("span", { class: "line" }, note)),
      ),
    section(
      "Devices",
      view.devices.length
        ? shortTable(
            "Devices",
            ["Device", "Use", "Memory", "Cores", "Pods", "Health"],
            view.devices.map((each, at) => device(each, states[at], at)),
          )
        : empty("It has no devices."),
    ),
    faults.length > 0 &&
      section("Faults", shortTable("Faults", ["Since", "Device", "Code", "Level", "Meaning", "Phase"], faults)),
    section(
      "Fault history",
      past.length
        ? shortTable("Fault history", ["Time", "Device", "Event", "Message"], past)
        : empty("Nothing is recorded."),
    ),
    pods.length > 0 && section("All pods", links("pod", pods)),
  ];
}

function device(view, { fill, health, reason }, position) {
  return [
    position,
    [h("strong", null, view.index), " ", h("span", { class: "id" }, view.id)],
    h("span", { class: "beside" }, cell(fill, health), `${fill}%`),
    view.memoryMiB && h("span", { class: "unbroken" }, memory(view.memoryMiB)),
    h("span", { class: "unbroken" }, `${view.cores.used} of ${view.cores.total}`),
    view.pods.map(holder),
    [
      h("span", { class: `health ${HEALTHS[health].name}` }, HEALTHS[health].text),
      reason && h("span", { class: "line quiet" }, `It ${reason}`),
    ],
  ];
}

/** A pod is NAMESPACE/NAME. Room that is kept names its heir: "gang NAMESPACE/NAME", for one. */
function holder(text) {
  const words = text.split(" ");
  const name = words.pop();
  const shown = words.length
    ? [`kept for ${words.join(" ")} `, link(words[0] === "pod" ? "pod" : "gang", name)]
    : link("pod", name);
  return h("span", { key: text, class: "line" }, shown);
}

function memory({ used, total }) {
  return `${gib(used)} of ${gib(total)} GiB`;
}
