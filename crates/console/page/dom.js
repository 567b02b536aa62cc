// Making and updating elements. Text only ever becomes text nodes: nothing here parses HTML.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

const SVG_TAGS = ["svg", "path"];

/**
 * @param {string} selector A tag and its classes, as `div.card.wide`.
 * @param {Attributes} [attributes]
 * @param {...Child} children
 * @returns {Element}
 */
export function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".").filter(Boolean);
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length > 0) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children @returns {Node[]} */
function nodes(children) {
  return children.flatMap((child) => (!child ? [] : typeof child === "string" ? [new Text(child)] : [child]));
}

/**
 * Changes only what differs, so that focus, a selection and a click in progress survive each update.
 * An element with another `data-key` is replaced: a press must never end on another job's button.
 * @param {Element} parent
 * @param {...Child} children
 */
export function update(parent, ...children) {
  const wanted = nodes(children);
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) {
      parent.append(node);
    } else if (old instanceof Element && node instanceof Element && isSame(old, node)) {
      for (const { name } of [...old.attributes]) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      update(old, ...node.childNodes);
    } else if (!old.isEqualNode(node)) {
      old.replaceWith(node);
    }
  });
}

/** @param {Element} a @param {Element} b @returns {boolean} */
function isSame(a, b) {
  return a.tagName === b.tagName && a.getAttribute("data-key") === b.getAttribute("data-key");
}

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @returns {T}
 */
export function find(selector, kind) {
  const element = document.querySelector(selector);
  if (!(element instanceof kind)) throw new Error(`the page has no ${selector}`);
  return element;
}

/** @param {string} tone @param {string} text @returns {Element} */
export const badge = (tone, text) => el(`span.badge.${tone}`, {}, text);

/** @param {string} tone @param {string} title @param {string} text @returns {Element} */
export const notice = (tone, title, text) => el(`p.alert.${tone}`, {}, el("b", {}, title), text);

/** @param {string} name @param {string} hint @returns {Element[]} */
export const titled = (name, hint) => [el("div.name", { title: name }, name), el("div.hint", { title: hint }, hint)];

/** @param {string} action @param {string} subject @param {string} text @returns {Element} */
export const actionButton = (action, subject, text) =>
  el("button.small.changes", { type: "button", "data-action": action, "data-key": subject }, text);

/**
 * Calls `handle` with the subject of any button made for this action.
 * @param {string} action
 * @param {(subject: string) => unknown} handle
 */
export function onAction(action, handle) {
  document.addEventListener("click", ({ target }) => {
    const button = target instanceof Element && target.closest(`[data-action=${action}]`);
    if (button) handle(button.getAttribute("data-key") ?? "");
  });
}
