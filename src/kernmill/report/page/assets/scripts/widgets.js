// Small parts that several sections use.

const TONES = new Map([
  ["ok", "good"],
  ["device", "good"],
  ["emulated", "teal"],
  ["interpreted", "blue"],
  ["compiled", "plain"],
  ["rejected", "warn"],
  ["stale", "warn"],
  ["failed", "bad"],
  ["failed on a device", "bad"],
  ["ships", "accent"],
]);
const toneOf = (word) => TONES.get(word) ?? "faint";
const badge = (word) => html(`span.badge.${toneOf(word)}`, word);
const explainedBadge = (word, title) => html("span", { title }, badge(word));
const muted = (...children) => html("span.muted", children);
const code = (text) => html("code", text);
const numberCell = (...children) => html("td.number", children);

// Renders text between backquotes as code.
const prose = (text) => text.split("`").map((part, i) => (i % 2 ? code(part) : part));

// A placeholder that says what is missing, and how to get it.
const gap = (text) => html("p.gap", prose(text));

function card(name, title, caption, ...content) {
  const head = html("header", html("h3", title), caption && html("p", caption));
  return html(`div.card.${name}`, head, content);
}

function meter(share) {
  const bar = html("i", { style: { width: `${Math.min(share, 1) * 100}%` } });
  return html("span.meter", html("span.track", bar), html("span", percent(share)));
}

// A heading is a text, or a whole cell.
function table(headings, rows) {
  const cells = headings.map((each) => (typeof each === "string" ? html("th", each) : each));
  const head = html("thead", html("tr", cells));
  return html("div.scroll", html("table", head, html("tbody", rows)));
}

const numberHeading = (text) => html("th.number", text);

function markBadge(tuning, id) {
  const { letter, colour } = markOf(tuning, id);
  return html("span.mark", { style: { "--colour": colour }, title: id }, letter);
}

// Shows `size` items at a time, which bounds the document however many there are.
// It opens at the page that holds `first`, if given.
function paged(items, size, draw, first) {
  const element = html("div.paged");
  const show = (start) => {
    const end = Math.min(start + size, items.length);
    const step = (label, to) => {
      const disabled = to < 0 || to >= items.length ? "" : null;
      return html("button", { disabled, onclick: () => show(to) }, label);
    };
    const range = muted(`${whole(start + 1)}–${whole(end)} of ${whole(items.length)}`);
    const pager = html("div.pager", range, step("Previous", start - size), step("Next", end));
    refill(element, draw(items.slice(start, end)), items.length > size && pager);
  };
  show(Math.floor(Math.max(items.indexOf(first), 0) / size) * size);
  return element;
}

const pagedList = (selector, items, size, draw) =>
  paged(items, size, (some) => html(selector, some.map(draw)));

const pagedTable = (headings, items, size, row, first) =>
  paged(items, size, (some) => table(headings, some.map(row)), first);

function menu(name, labels, chosen, onChoose) {
  const options = labels.map((label, i) =>
    html("option", { selected: i === chosen ? "" : null }, clip(label, 70)),
  );
  const onchange = (event) => onChoose(event.target.selectedIndex);
  return html("select", { name, "aria-label": name, onchange }, options);
}

const labelledMenu = (name, ...rest) => html("label.chooser", muted(name), menu(name, ...rest));

// Buttons for a few choices, and a menu for many.
function chooser(name, labels, chosen, onChoose) {
  const button = (label, i) => {
    const attributes = { "aria-pressed": i === chosen, title: label, onclick: () => onChoose(i) };
    return html("button", attributes, clip(label, 44));
  };
  const control =
    labels.length > 4
      ? menu(name, labels, chosen, onChoose)
      : html("span.segments", { role: "group", "aria-label": name }, labels.map(button));
  return html("span.chooser", muted(name), control);
}

const tooltip = html("div.tooltip", { hidden: "", role: "tooltip" });
const textLine = (text) => html("div", text);

// Attributes that show the lines of `describe()` beside the pointer.
function withTooltip(describe) {
  return {
    onpointermove({ clientX, clientY }) {
      const lines = describe().filter(Boolean);
      fill(tooltip, lines.map(textLine));
      tooltip.hidden = false;
      const left = Math.min(clientX + 14, innerWidth - tooltip.offsetWidth - 20);
      const below = clientY + 18 + tooltip.offsetHeight < innerHeight;
      tooltip.style.left = `${Math.max(left, 4)}px`;
      tooltip.style.top = `${below ? clientY + 18 : clientY - tooltip.offsetHeight - 10}px`;
    },
    onpointerleave() {
      tooltip.hidden = true;
    },
  };
}
