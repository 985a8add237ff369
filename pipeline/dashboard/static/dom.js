// DOM helpers. A string always becomes a text node, and the Content-Security-Policy forbids parsing one as HTML.

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...flattenChildren(children));
  return element;
}

/** Flatten nested arrays and drop falsy values other than 0, so that `condition && child` is a valid child. */
const flattenChildren = (children) => children.flat(3).filter((child) => child || child === 0);

/** Create an HTML element, as hyperscript does. `onNAME` attributes are listeners, and `--NAME` are CSS properties. */
export const h = (tag, attributes, ...children) => populateElement(document.createElement(tag), attributes, children);

/** Create an SVG element. The arguments are those of `h`. */
export const svg = (tag, attributes, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replace the children of `element`, and restore the focus to the new descendant with the same `data-key`. */
export function setChildren(element, ...children) {
  const focusedKey = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...flattenChildren(children));
  if (focusedKey) element.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`)?.focus({ preventScroll: true });
}

export function debounce(callback, delayMs) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(callback, delayMs);
  };
}
