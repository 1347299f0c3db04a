// All gangs and placement groups, and one of them.

import { h } from "../dom.js";
import { byName, count, number } from "../format.js";
import { badge, callout, facts, heading, link, links, section } from "../widgets.js";
import { listing } from "./listing.js";
import { membersTable, readMembers } from "./members.js";

const isWhole = (gang) => gang.state === "CREATED";
const placed = (gang) => `${number(gang.placed)} of ${number(gang.size)}`;

export const gangsPage = listing({
  id: "gangs",
  title: "Gangs",
  note: "Those that are not whole come first.",
  hint: "Filter by name, state or domain",
  nothing: "There are no gangs.",
  arrange: (gangs) => gangs.toSorted((a, b) => isWhole(a) - isWhole(b) || byName(a.name, b.name)),
  texts: (gang) => [gang.name, gang.state, ...Object.values(gang.domains)],
  columns: { Gang: "2fr", State: "9rem", Placed: "7rem", Where: "1.5fr", Why: "5fr" },
  cells: (gang) => [
    link("gang", gang.name),
    badge(gang.state),
    placed(gang),
    Object.values(gang.domains).join(" / "),
    gang.message,
  ],
});

export function gangPage(name, { row, topology, instances, members }) {
  const distinct = (field) =>
    new Set(
      readMembers(members)
        .map((member) => member[field])
        .filter(Boolean),
    ).size;
  const lines = (texts) => texts.length > 0 && texts.map((text) => h("span", { class: "line" }, text));
  return [
    heading(row.placementGroup ? "Placement group" : "Gang", name, badge(row.state)),
    facts({
      Placed: placed(row),
      Spread: distinct("node") > 0 && `${count(distinct("node"), "node")} in ${count(distinct("rack"), "rack")}`,
      Domains: lines(Object.entries(row.domains).map(([label, value]) => `${label}=${value}`)),
      Topology: lines(topology),
      Instances: links("instance", instances),
    }),
    callout("Why it is not whole", row.message),
    section("Members", membersTable("Members", members)),
  ];
}
