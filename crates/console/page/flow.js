// The flow from apps through topics to apps. The nodes are laid out by CSS, and the edges follow them.

import { badge, el, find, titled, update } from "./dom.js";
import { appOf, counted, number, sum } from "./format.js";

const MOST_TOPICS = 24;
const diagram = find("#flow .diagram", HTMLElement);
/** @type {{ from: string, to: string, kind: string }[]} */
let edges = [];

new ResizeObserver(drawEdges).observe(diagram);

/** @param {...string} parts @returns {string} */
const key = (...parts) => JSON.stringify(parts);

/** @param {Overview} overview */
export function showFlow({ subscriptions, apps, problems }) {
  /** @type {Map<string, string[]>} */
  const topics = new Map();
  /** @param {string} pubsub @param {string} topic */
  const topicKey = (pubsub, topic) => {
    topics.set(key("topic", pubsub, topic), [pubsub, topic]);
    return key("topic", pubsub, topic);
  };
  edges = subscriptions.map(({ appId, pubsub, topic, perSecond, runningCalls }) => ({
    from: topicKey(pubsub, topic),
    to: key("subscriber", appId),
    kind: perSecond || runningCalls ? "moving" : "",
  }));
  for (const { appId, publishes } of apps) {
    for (const [pubsub, topic] of publishes) {
      const isDeadLetters = subscriptions.some((it) => it.appId === appId && it.pubsub === pubsub && it.deadLetterTopic === topic);
      edges.push({ from: key("publisher", appId), to: topicKey(pubsub, topic), kind: isDeadLetters ? "dead" : "" });
    }
  }

  const subscribers = [...new Map(subscriptions.map((it) => [it.appId, appOf(it)]))];
  // In the order of their topics, so that few edges cross.
  const firstTopic = (/** @type {App} */ app) => Math.min(...app.publishes.map((it) => [...topics.keys()].indexOf(key("topic", ...it))));
  const publishers = apps.filter((app) => app.publishes.length > 0).sort((a, b) => firstTopic(a) - firstTopic(b));
  /** @param {string} role @param {string} id @param {string} name @returns {Element} */
  const appNode = (role, id, name) => {
    const app = apps.find((it) => it.appId === id);
    const replicas = app?.sidecars.length ?? 0;
    const hint = app?.scale ? `scales from ${app.scale[0]} to ${app.scale[1]}` : "app";
    const fails = problems.some((it) => it.severity === "error" && it.appIds.includes(id));
    return node("app", key(role, id), name, hint, app && badge(fails ? "error" : replicas > 0 ? "good" : "", counted(replicas, "replica")));
  };
  const topicNodes = [...topics].slice(0, MOST_TOPICS).map(([id, [pubsub, topic]]) => {
    const waiting = sum(subscriptions.filter((it) => it.pubsub === pubsub && it.topic === topic).map((it) => it.waiting));
    return node("topic", id, topic, pubsub, waiting !== null && badge(waiting ? "accent" : "", `${number(waiting)} waiting`));
  });
  const more = topics.size > MOST_TOPICS ? [el("p.hint", {}, `and ${counted(topics.size - MOST_TOPICS, "more topic")}`)] : [];
  update(
    find("#flow .columns", HTMLElement),
    column("Publishers", publishers.map((app) => appNode("publisher", app.appId, app.appId)), apps.length > 0 ? "Nothing is published yet" : "No sidecar is asked"),
    column("Topics", [...topicNodes, ...more], "No topic is known"),
    column("Subscribers", subscribers.map(([id, name]) => appNode("subscriber", id, name)), "No subscription is known"),
  );
  drawEdges();
}

/** @param {string} title @param {Element[]} nodes @param {string} otherwise @returns {Element} */
function column(title, nodes, otherwise) {
  return el("div.column", {}, el("h3", {}, title), el("div.nodes", {}, ...nodes, nodes.length === 0 && el("p.hint", {}, otherwise)));
}

/** @param {string} kind @param {string} id @param {string} name @param {string} hint @param {Element | false | undefined} state */
function node(kind, id, name, hint, state) {
  return el(`div.node.${kind}`, { "data-key": id }, el("div", {}, ...titled(name, hint)), state);
}

function drawEdges() {
  const origin = diagram.getBoundingClientRect();
  const boxes = new Map([...diagram.querySelectorAll(".node")].map((it) => [it.getAttribute("data-key"), it.getBoundingClientRect()]));
  const runsDown = [...diagram.querySelectorAll(".nodes")].some((it) => getComputedStyle(it).flexDirection === "row");
  const paths = edges.map(({ from, to, kind }) => {
    const [a, b] = [boxes.get(from), boxes.get(to)];
    if (!a || !b) return null;
    const [x1, x2] = (runsDown ? [a.x + a.width / 2, b.x + b.width / 2] : [a.right, b.left]).map((x) => x - origin.x);
    const [y1, y2] = (runsDown ? [a.bottom, b.top] : [a.y + a.height / 2, b.y + b.height / 2]).map((y) => y - origin.y);
    const [x, y] = [(x1 + x2) / 2, (y1 + y2) / 2];
    return el(`path.edge.${kind}`, { d: `M${x1},${y1} C${runsDown ? `${x1},${y} ${x2},${y}` : `${x},${y1} ${x},${y2}`} ${x2},${y2}` });
  });
  update(find("#flow svg", SVGElement), ...paths);
}
