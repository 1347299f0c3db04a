// The pods that wait, in the order of `moorage status`.

import { h } from "../dom.js";
import { age, number } from "../format.js";
import { badge, link } from "../widgets.js";
import { listing } from "./listing.js";

const compareText = (a, b) => (a > b) - (a < b);

export const waitingPage = listing({
  id: "waiting",
  title: "Waiting line",
  note: "By priority, then age. Where there are queues, they also take turns by their shares.",
  hint: "Filter by pod, queue or reason",
  nothing: "No pod is waiting.",
  arrange: (pods) =>
    pods
      .toSorted((a, b) => b.priority - a.priority || compareText(a.created, b.created) || a.arrival - b.arrival)
      .map((pod, at) => ({ ...pod, place: at + 1 })),
  texts: (pod) => [pod.name, pod.gang, pod.queue, pod.reason, pod.message],
  columns: {
    Place: "4.2rem",
    Pod: "2.2fr",
    Priority: "4.6rem",
    Age: "4.8rem",
    Queue: "1.4fr",
    Gang: "1.6fr",
    Reason: "9rem",
    Why: "5fr",
  },
  cells: (pod) => [
    number(pod.place),
    link("pod", pod.name),
    pod.priority,
    age(pod.created),
    pod.queue,
    link("gang", pod.gang),
    badge(pod.reason),
    h("span", { title: pod.message }, pod.message),
  ],
});
