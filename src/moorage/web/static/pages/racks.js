// Where each rack's card lies on the map. A large rack takes several cards of about one size.

import { byName } from "../format.js";

export const NODE_PX = 36;
const MOST_NODES_PER_CARD = 18;
const FRAME_PX = 62; // A card's title and padding.
const LEAST_WIDTH_PX = 330;
const GAP_PX = 14;

export function inRackOrder(nodes) {
  return nodes.toSorted((a, b) => !a.rack - !b.rack || byName(a.rack, b.rack) || byName(a.name, b.name));
}

/** Each card knows the position of its first node among `nodes`, which are in rack order. */
export function layOut(nodes, width) {
  const cards = deal(nodes);
  const columns = Math.max(1, Math.floor((width + GAP_PX) / (LEAST_WIDTH_PX + GAP_PX)));
  const stride = (width + GAP_PX) / columns;
  let top = 0;
  for (let start = 0; start < cards.length; start += columns) {
    const row = cards.slice(start, start + columns);
    const height = FRAME_PX + NODE_PX * Math.max(...row.map((card) => card.nodes.length));
    row.forEach((card, column) => Object.assign(card, { top, height, left: column * stride, width: stride - GAP_PX }));
    top += height + GAP_PX;
  }
  return { cards, columns, height: top, keys: nodes.map((node) => node.name) };
}

function deal(nodes) {
  const sizes = new Map();
  for (const { rack } of nodes) sizes.set(rack, (sizes.get(rack) ?? 0) + 1);
  const cards = [];
  nodes.forEach((node, position) => {
    const last = cards.at(-1);
    const sameRack = last?.rack === node.rack;
    const parts = Math.ceil(sizes.get(node.rack) / MOST_NODES_PER_CARD);
    if (sameRack && last.nodes.length < sizes.get(node.rack) / parts) last.nodes.push(node);
    else cards.push({ rack: node.rack, part: sameRack ? last.part + 1 : 1, first: position, nodes: [node] });
  });
  return cards;
}

/** The position of the node at the same height, some cards further on. */
export function across(cards, position, step) {
  const at = cards.findLastIndex((card) => card.first <= position);
  const card = cards[Math.max(0, Math.min(cards.length - 1, at + step))];
  return card.first + Math.min(position - cards[at].first, card.nodes.length - 1);
}
