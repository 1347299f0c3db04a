// Addresses: #/PAGE, #/KIND/NAME, and either with ?OPTIONS.

let route;

/** Its page changes only with `readAddress`, so nothing is drawn for a new address before `hashchange` is handled. */
export function currentRoute() {
  return route;
}

export function readAddress() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [page, ...name] = path.split("/");
  route = { path, page: page || "map", name: decode(name.join("/")), options: new URLSearchParams(query) };
}

export function href(page, name) {
  return name ? `#/${page}/${name.split("/").map(encodeURIComponent).join("/")}` : `#/${page}`;
}

/** Options replace the address, so that Back does not undo each letter of a filter. */
export function setOption(name, value) {
  const { path, options } = currentRoute();
  if (value) options.set(name, value);
  else options.delete(name);
  history.replaceState(history.state, "", `#/${path}${options.size ? `?${options}` : ""}`);
}

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
