// Makes elements. A string always becomes a text node: no script here parses markup.

const isPresent = (value) => value !== null && value !== undefined;

function fill(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => isPresent(child) && child !== false);
  element.replaceChildren(...shown);
  return element;
}

// As `fill`, but the keyboard's focus passes to the new control that stands for the old one.
function refill(element, ...children) {
  const labelOf = (control) => control.name || control.textContent;
  const focused = element.contains(document.activeElement) && labelOf(document.activeElement);
  fill(element, children);
  const controls = [...element.querySelectorAll("button, select")];
  controls.find((control) => labelOf(control) === focused)?.focus({ preventScroll: true });
}

// `selector` is a tag and its classes, as in "td.number". Attributes, if any, precede the children.
function createElement(namespace, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  element.classList.add(...classes.filter(Boolean));
  const { style = {}, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  for (const [property, text] of Object.entries(style)) element.style.setProperty(property, text);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  return fill(element, children);
}

const html = (selector, ...rest) => createElement("http://www.w3.org/1999/xhtml", selector, rest);
const svg = (selector, ...rest) => createElement("http://www.w3.org/2000/svg", selector, rest);

// The class, if the condition holds.
const when = (condition, name) => (condition ? `.${name}` : "");
