// Build elements, and bring the page in line with new ones. Strings only ever become text nodes.

import { visible } from "./text.js";

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onsubmit"];

// `tag` may carry classes, as in "p.quiet". Attributes are optional.
export function h(tag, ...rest) {
  return build((name) => document.createElement(name), tag, rest);
}

export function svg(tag, ...rest) {
  return build((name) => document.createElementNS(SVG, name), tag, rest);
}

function build(create, tag, rest) {
  const [name, ...classes] = tag.split(".");
  const element = create(name);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(key)) element[key] = value;
    // The policy forbids the style attribute, but not properties.
    else if (key === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : visible(String(value)));
  }
  element.append(...rest.flat(Infinity).map(toNode));
  return element;
}

function toNode(child) {
  if (child instanceof Node) return child;
  // What is left out keeps its place, so that its neighbours stay the same elements when it appears.
  if (child == null || child === false) return document.createComment("");
  return document.createTextNode(visible(String(child)));
}

// In place, so that focus, selection, typed text and scrolling outlast each update.
export function patchChildren(present, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, place) => {
    const old = present.childNodes[place];
    if (!old) present.append(child);
    else if (old.nodeName !== child.nodeName || old.dataset?.key !== child.dataset?.key) old.replaceWith(child);
    else if (old instanceof Element) patch(old, child);
    else if (old.data !== child.data) old.data = child.data;
  });
  while (present.childNodes.length > children.length) present.lastChild.remove();
}

function patch(present, wanted) {
  for (const name of present.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) === value) continue;
    if (name === "style") present.style.cssText = value;
    else present.setAttribute(name, value);
  }
  for (const name of HANDLERS) present[name] = wanted[name];
  patchChildren(present, wanted);
}
