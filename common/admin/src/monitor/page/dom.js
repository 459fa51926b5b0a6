// Building the page. Text only ever becomes text nodes, never markup.

/** @typedef {"good" | "warning" | "waiting" | "bad" | "neutral"} Tone */
/** @typedef {Record<string, string | number>} Attributes */

/** @type {Record<Tone, string>} So that no state is told by colour alone. */
const SIGNS = { good: "✓", warning: "!", waiting: "…", bad: "✕", neutral: "–" };

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLInputElement} */ (document.getElementById(id));
}

/**
 * @template {Element} E
 * @param {E} node @param {Attributes} attributes @param {(Node | string)[]} children
 */
function fill(node, attributes, children) {
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, String(value)));
  node.append(...children);
  return node;
}

/** @param {string} tag @param {Attributes} attributes @param {(Node | string)[]} children */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {(Node | string)[]} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Tone} tone */
export function sign(tone) {
  return html("i", { class: `sign ${tone}`, "aria-hidden": "true" }, SIGNS[tone]);
}

/** @param {Tone} tone @param {string} text */
export function badge(tone, text) {
  return html("span", { class: `badge ${tone}` }, sign(tone), text);
}

/**
 * Makes `parent`'s children like `wanted`, keeping the nodes that are there, so that focus,
 * selection and scrolling survive an update.
 * @param {Node} parent @param {Node[]} wanted
 */
export function show(parent, wanted) {
  [...parent.childNodes].slice(wanted.length).forEach((extra) => extra.remove());
  wanted.forEach((node, at) => {
    const present = parent.childNodes[at];
    if (!present) {
      parent.appendChild(node);
    } else if (!present.cloneNode().isEqualNode(node.cloneNode())) {
      parent.replaceChild(node, present);
    } else {
      show(present, [...node.childNodes]);
    }
  });
}
