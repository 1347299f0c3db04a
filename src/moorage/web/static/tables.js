// Tables. A short one is drawn whole, and wraps its text. Of a long one, only the rows in view are drawn.

import { h } from "./dom.js";
import { band, cursor } from "./windowing.js";

const ROW_PX = 48;

/** Each row is a key and then its cells. */
export function shortTable(label, titles, rows) {
  const head = h(
    "tr",
    null,
    titles.map((title) => h("th", { scope: "col" }, title)),
  );
  const body = rows.map(([key, ...cells]) =>
    h(
      "tr",
      { key },
      cells.map((each) => h("td", null, each)),
    ),
  );
  return h(
    "div",
    { class: "panel" },
    h("table", { "aria-label": label }, h("thead", null, head), h("tbody", null, body)),
  );
}

/** `columns` gives each title its width, and `cells` turns an item with a unique `name` into a row. */
export function longTable({ id, label, columns, items, cells }) {
  const { at, props } = cursor(
    id,
    items.map((item) => item.name),
  );
  const { top, bottom } = band(id);
  const drawn = new Set([at]);
  for (let row = Math.max(0, Math.floor(top / ROW_PX)); row * ROW_PX < bottom && row < items.length; row++)
    drawn.add(row);

  function line(position) {
    const item = items[position];
    const parts = cells(item).map((each) => h("div", { role: "gridcell" }, h("span", null, each)));
    if (position !== at) parts.forEach(skipLinks);
    const place = { top: `${position * ROW_PX}px`, height: `${ROW_PX}px` };
    const stop = { "data-stop": item.name, tabindex: position === at ? 0 : -1, onkeydown: openOnEnter };
    return h("div", { key: item.name, role: "row", "aria-rowindex": position + 2, style: place, ...stop }, parts);
  }

  const titles = Object.keys(columns).map((title) => h("div", { role: "columnheader" }, title));
  const grid = { role: "grid", "aria-label": label, "aria-readonly": "true", "aria-rowcount": items.length + 1 };
  return h(
    "div",
    { key: id, class: "panel long", ...grid, style: { "--columns": Object.values(columns).join(" ") } },
    h("div", { role: "row", "aria-rowindex": 1 }, titles),
    h(
      "div",
      { ...props, role: "rowgroup", style: { height: `${items.length * ROW_PX}px` } },
      [...drawn].sort((a, b) => a - b).map(line),
    ),
  );
}

/** Tab visits only the links of the cursor's row. */
function skipLinks(part) {
  if (part.tag === "a") part.props.tabindex = -1;
  part.children?.forEach(skipLinks);
}

function openOnEnter(event) {
  if (event.key === "Enter" && event.target === event.currentTarget) event.target.querySelector("a")?.click();
}
