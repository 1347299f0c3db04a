// Describes elements, and patches the document to match. Strings only ever become text nodes or attribute values.

/** `key` ties a description to its element. `style` holds CSS properties, and `onNAME` a listener. */
export function h(tag, props, ...children) {
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  return { tag, props: props ?? {}, children: shown.map((child) => (child.tag ? child : String(child))) };
}

const described = new WeakMap();

/** Elements that stay are kept, so focus, selections and what is typed outlast an update. */
export function patch(parent, children) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    const identity = identify(described.get(node));
    if (!spare.has(identity)) spare.set(identity, []);
    spare.get(identity).push(node);
  }
  const nodes = children.map((child) => update(spare.get(identify(child))?.shift(), child));
  for (const node of [...spare.values()].flat()) node.remove();

  // An element that moves loses focus, so the others move around it.
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || (node.parentNode && node.contains(document.activeElement))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function identify(child) {
  return child.tag ? `${child.tag} ${child.props.key ?? ""}` : "text";
}

function update(node, child) {
  if (child.tag) {
    node ??= document.createElement(child.tag);
    const old = described.get(node)?.props ?? {};
    patch(node, child.children);
    for (const name of Object.keys({ ...old, ...child.props })) set(node, name, child.props[name], old[name]);
  } else {
    node ??= document.createTextNode(child);
    if (node.data !== child) node.data = child;
  }
  described.set(node, child);
  return node;
}

function set(element, name, value, old) {
  if (name === "value") {
    if (element.value !== value) element.value = value;
  } else if (name === "style") {
    for (const property of Object.keys({ ...old, ...value })) {
      if (value?.[property] !== old?.[property]) element.style.setProperty(property, value?.[property] ?? "");
    }
  } else if (name.startsWith("on")) {
    element.removeEventListener(name.slice(2), old);
    element.addEventListener(name.slice(2), value);
  } else if (name !== "key" && value !== old) {
    if (value === undefined || value === null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}
