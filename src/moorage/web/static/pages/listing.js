// A page that is one long table, with a filter.

import { h } from "../dom.js";
import { matcher } from "../format.js";
import { remembering, rows } from "../store.js";
import { longTable } from "../tables.js";
import { empty, filterBox, heading } from "../widgets.js";

/** `arrange` puts the rows of the table `id` in order, and `texts` gives what the filter looks in. */
export function listing({ id, title, note, hint, nothing, arrange, texts, columns, cells }) {
  const arranged = remembering(arrange);
  const filtered = remembering((items, filter) => {
    const matches = matcher(filter);
    return items.filter((item) => matches(...texts(item)));
  });
  return (route) => {
    const items = filtered(arranged(rows(id)), route.options.get("filter") ?? "");
    return [
      heading("", title, h("span", { class: "quiet" }, note), filterBox(route, hint)),
      items.length
        ? longTable({ id, label: title, columns, items, cells })
        : empty(rows(id).length ? "Nothing matches." : nothing),
    ];
  };
}
