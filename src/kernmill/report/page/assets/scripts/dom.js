// Makes elements. A string always becomes a text node: no script here parses markup.

function fill(element, ...children) {
  const present = (child) => child !== null && child !== undefined && child !== false;
  element.replaceChildren(...children.flat(Infinity).filter(present));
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

function decorate(element, classes, attributes, children) {
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name !== "style") element.setAttribute(name, value);
    else
      for (const [property, text] of Object.entries(value))
        element.style.setProperty(property, text);
  }
  return fill(element, children);
}

// `selector` is a tag and its classes, as in "td.number".
function html(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return decorate(document.createElement(tag), classes, attributes, children);
}

function svg(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return decorate(element, classes, attributes, children);
}

// The class, if the condition holds.
const when = (condition, name) => (condition ? `.${name}` : "");
