// Each queue's use of each model, against its guarantee, its fair share and its limit.

import { h } from "../dom.js";
import { number } from "../format.js";
import { rows } from "../store.js";
import { shortTable } from "../tables.js";
import { empty, heading } from "../widgets.js";

const MARKS = ["guarantee", "share", "limit"];
const TITLES = ["Queue", "Model", "Use", "Used", "Guarantee", "Fair share", "Limit", "Waiting"];

export function queuesPage() {
  const queues = rows("queues").toSorted((a, b) => a.position - b.position);
  if (!queues.length)
    return [heading("", "Queues"), empty("There are no queues, so pods go by priority and age alone.")];
  // One scale for each model, so that queues can be compared.
  const scales = new Map();
  for (const each of queues.flatMap((queue) => queue.models)) {
    scales.set(each.model, Math.max(scales.get(each.model) ?? 1, each.used, ...MARKS.map((mark) => each[mark] ?? 0)));
  }
  const keys = { used: "Used", guarantee: "Guarantee", share: "Fair share", limit: "Limit" };
  const legend = Object.entries(keys).map(([name, text]) => h("li", null, h("span", { class: `mark ${name}` }), text));
  return [
    heading(
      "",
      "Queues",
      h("span", { class: "quiet" }, "In devices. A queue includes those below it."),
      h("ul", { class: "legend", "aria-label": "Legend" }, legend),
    ),
    shortTable(
      "Queues",
      TITLES,
      queues.flatMap((queue) => lines(queue, scales)),
    ),
  ];
}

function lines(queue, scales) {
  const title = h(
    "div",
    { class: "queue", style: { "--depth": queue.depth } },
    h("strong", null, queue.name || "In no queue"),
    queue.parent && h("span", { class: "quiet" }, ` in ${queue.parent}`),
    queue.faults.map((fault) => h("span", { class: "line health faulty" }, fault)),
  );
  if (!queue.models.length)
    return [[queue.name, title, h("span", { class: "quiet" }, "idle"), ...TITLES.slice(2).fill("")]];
  return queue.models.map((each, at) => [
    `${queue.name} ${each.model}`,
    at ? h("span", { class: "unseen" }, queue.name) : title,
    each.model,
    gauge(each, scales.get(each.model)),
    ...[each.used, each.guarantee, each.share, each.limit, each.waiting].map((amount) =>
      amount === null ? "none" : number(amount),
    ),
  ]);
}

function gauge(standing, scale) {
  const at = (amount) => `${(100 * amount) / scale}%`;
  const marks = MARKS.filter((mark) => standing[mark] || (mark === "limit" && standing.limit === 0));
  return h(
    "div",
    { class: "gauge", "aria-hidden": "true" },
    h("span", { class: "bar", style: { width: at(standing.used) } }),
    marks.map((mark) => h("span", { key: mark, class: `mark ${mark}`, style: { left: at(standing[mark]) } })),
  );
}
