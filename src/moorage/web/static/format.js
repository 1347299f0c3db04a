// Numbers, times and names as people read them.

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

export const number = numbers.format;
export const byName = new Intl.Collator("en", { numeric: true }).compare;

export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

export function gib(mib) {
  return number(Math.round(mib / 102.4) / 10);
}

export function sum(amounts) {
  return amounts.reduce((total, amount) => total + amount, 0);
}

export function age(timestamp) {
  const seconds = Math.max(0, (Date.now() - Date.parse(timestamp)) / 1000);
  if (Number.isNaN(seconds)) return "";
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([each]) => seconds >= 2 * each) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

/** In the browser's time zone. Swedish dates read as ISO's do. */
export function moment(seconds) {
  return new Date(seconds * 1000).toLocaleString("sv");
}

/** Whether each word of a filter is in one of the texts. */
export function matcher(filter) {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  return (...texts) => words.every((word) => texts.some((text) => text.toLowerCase().includes(word)));
}
