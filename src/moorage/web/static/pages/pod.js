// One pod: its shares and what it belongs to, or why it waits.

import { h } from "../dom.js";
import { age, gib } from "../format.js";
import { href } from "../route.js";
import { shortTable } from "../tables.js";
import { HEALTHS, badge, callout, empty, facts, heading, link, section } from "../widgets.js";

export function podPage(name, { facts: pod, rack, shares, unnamed, gang, instance, queue, waiting }) {
  const [namespace, shortName] = name.split("/");
  const held = shares.map((share) => [
    `${share.container} ${share.device}`,
    share.container,
    h("span", { class: "id" }, share.device),
    share.model,
    `${gib(share.memoryMiB)} GiB`,
    share.cores || "none reserved",
    h(
      "span",
      { class: `health ${HEALTHS[share.health ?? "x"].name}` },
      HEALTHS[share.health]?.text ?? "Not on its node",
    ),
  ]);
  const none = unnamed.length ? `It holds ${unnamed.join(" and ")}, with no record of which.` : "It holds no device.";
  return [
    heading("Pod", name, badge(pod.phase)),
    facts({
      Node: link("node", pod.node),
      Rack: rack,
      Gang: link("gang", gang),
      Instance: link("instance", instance),
      Queue: queue && h("a", { href: href("queues") }, queue),
      Priority: pod.priority,
      Age: age(pod.created),
      Scheduler: pod.scheduler,
    }),
    waiting &&
      section(
        "Why it waits",
        callout(waiting.reason || "Waiting", waiting.message),
        h(
          "p",
          { class: "quiet" },
          "For the nearest miss and what would help: ",
          h("code", null, `moorage why -n ${namespace} ${shortName}`),
        ),
      ),
    !waiting &&
      section(
        "Shares",
        held.length
          ? shortTable("Shares", ["Container", "Device", "Model", "Memory", "Cores", "Health"], held)
          : empty(none),
      ),
  ];
}
