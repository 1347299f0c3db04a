// The browser's copy of the server's tables, and what is worked out from them.

const READERS = {
  nodes: ([rack, model, fills, healths, closed, noted]) => ({ rack, model, fills, healths, closed, noted }),
  waiting: ([priority, created, arrival, reason, message, gang, queue]) => {
    return { priority, created, arrival, reason, message, gang, queue };
  },
  queues: ([position, view]) => ({ position, ...view }),
  gangs: (row) => row,
  instances: (row) => row,
  about: (row) => row,
};
const tables = Object.fromEntries(Object.keys(READERS).map((name) => [name, new Map()]));
const lists = new Map();

export function apply(changes) {
  if (changes.whole) {
    for (const table of Object.values(tables)) table.clear();
    lists.clear();
  }
  for (const [table, rows] of Object.entries(changes.tables)) {
    lists.delete(table);
    for (const [name, row] of Object.entries(rows)) {
      if (row === null) tables[table].delete(name);
      else tables[table].set(name, { ...READERS[table](row), name });
    }
  }
}

/** The same array until the table changes. Do not change it. */
export function rows(table) {
  if (!lists.has(table)) lists.set(table, [...tables[table].values()]);
  return lists.get(table);
}

export function about() {
  return tables.about.get("");
}

/** Keeps a function's last answer, so that scrolling does not sort 5,000 rows again. */
export function remembering(work) {
  let last;
  return (...inputs) => {
    if (!last || inputs.some((input, at) => input !== last.inputs[at])) last = { inputs, answer: work(...inputs) };
    return last.answer;
  };
}
