// All instances, and one of them.

import { byName, number } from "../format.js";
import { badge, callout, facts, heading, link, links, section } from "../widgets.js";
import { listing } from "./listing.js";
import { membersTable } from "./members.js";

const isWell = (instance) => ["Running", "Succeeded"].includes(instance.phase);
const pods = (instance) => `${number(instance.members)} of ${number(instance.pods)}`;

export const instancesPage = listing({
  id: "instances",
  title: "Instances",
  note: "Those that do not run come first.",
  hint: "Filter by name, model or phase",
  nothing: "There are no instances.",
  arrange: (instances) => instances.toSorted((a, b) => isWell(a) - isWell(b) || byName(a.name, b.name)),
  texts: (instance) => [instance.name, instance.role, instance.model, instance.phase],
  columns: { Instance: "2fr", Phase: "8rem", Role: "6rem", Model: "1.5fr", Pods: "6rem", Restarts: "6rem", Why: "4fr" },
  cells: (each) => [
    link("instance", each.name),
    badge(each.phase),
    each.role,
    each.model,
    pods(each),
    each.restarts,
    each.message,
  ],
});

export function instancePage(name, { diagnosis: { instance, findings, lastFailure }, gangs, members }) {
  return [
    heading("Instance", name, badge(instance.phase)),
    facts({
      Role: instance.role,
      Model: instance.model,
      Pods: pods(instance),
      Generation: instance.generation,
      Restarts: instance.restarts,
      Gang: links("gang", gangs),
    }),
    callout("Now", [instance.message, ...findings].filter(Boolean).join(" ")),
    callout("Last failure", lastFailure),
    section("Ranks", membersTable("Ranks", members)),
  ];
}
