// The table of a gang's or an instance's members.

import { remembering } from "../store.js";
import { longTable } from "../tables.js";
import { badge, empty, link } from "../widgets.js";

export const readMembers = remembering((members) =>
  members.map(([rank, pod, phase, node, rack, devices]) => ({
    name: `${rank} ${pod}`,
    rank,
    pod,
    phase,
    node,
    rack,
    devices,
  })),
);

export function membersTable(label, members) {
  if (!members.length) return empty("It has no pods.");
  return longTable({
    id: "members",
    label,
    columns: { Rank: "4.5rem", Pod: "3fr", Phase: "8rem", Node: "2fr", Rack: "1.5fr", Devices: "2fr" },
    items: readMembers(members),
    cells: (each) => [
      each.rank ?? "–",
      link("pod", each.pod),
      badge(each.phase),
      link("node", each.node),
      each.rack,
      each.devices.join(", "),
    ],
  });
}
