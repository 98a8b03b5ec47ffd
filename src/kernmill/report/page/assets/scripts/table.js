// Every variant, to filter and sort.

const byText = (textOfVariant) => (a, b) => naturalOrder(textOfVariant(a), textOfVariant(b));
const byRank = (words, field) => (a, b) => words.indexOf(a[field]) - words.indexOf(b[field]);

// A first click sorts upwards, unless the column has another `direction`.
const COLUMNS = [
  { title: "Kernel", compare: byText((v) => v.kernel), cell: (v) => v.kernel },
  { title: "Variant", compare: byText((v) => v.id), cell: (v) => variantLink(v) },
  { title: "Target", compare: byText((v) => v.target), cell: (v) => v.target },
  {
    title: "Status",
    compare: byRank(["failed", "rejected", "ok", "not built"], "status"),
    cell: statusBadges,
  },
  {
    title: "Evidence",
    compare: byRank(["compiled", "interpreted", "emulated", "device", ""], "evidence"),
    cell: (v) => v.evidence && explainedBadge(v.evidence, textOf(v, v.note)),
  },
  { title: "Wins", direction: -1, compare: (a, b) => a.wins - b.wins, cell: (v) => v.wins || "" },
  {
    title: "Of the fastest",
    direction: -1,
    compare: (a, b) => a.speed - b.speed,
    cell: (v) => v.speed && meter(v.speed),
  },
];

const FILTERS = [
  { name: "kernel", all: "All kernels", valuesOf: (v) => [v.kernel] },
  { name: "target", all: "All targets", valuesOf: (v) => [v.target] },
  { name: "status", all: "Any status", valuesOf: statesOf },
  { name: "evidence", all: "Any evidence", valuesOf: (v) => (v.evidence ? [v.evidence] : []) },
];

const tableState = { search: "", chosen: new Map(), column: null, direction: 1, order: variants };
const tableBody = html("div");
const tableControls = html("div.controls");

function searchText(v) {
  const texts = [v.reason, v.note, ...v.faults.map(([, pieces]) => pieces)];
  const messages = texts.map((pieces) => textOf(v, pieces));
  const names = [v.kernel, v.id, v.target, v.evidence, ...statesOf(v), pairsText(v.flavor)];
  return ` ${[...names, ...tunableWords(v), ...messages].join(" ")} `.toLowerCase();
}

function matchingVariants() {
  const words = tableState.search.toLowerCase().match(/\S+/g) ?? [];
  // A whole setting matches exactly, so that `bm=16` leaves out `bm=160`.
  const terms = words.map((term) => (/^\w+=.+/.test(term) ? ` ${term} ` : term));
  const filters = FILTERS.filter(({ name }) => tableState.chosen.get(name) !== undefined);
  return tableState.order.filter(
    (v) =>
      filters.every(({ name, valuesOf }) => valuesOf(v).includes(tableState.chosen.get(name))) &&
      terms.every((term) => (v.searchText ??= searchText(v)).includes(term)),
  );
}

function sortBy(column) {
  const direction = tableState.column === column ? -tableState.direction : (column.direction ?? 1);
  const order = variants.toSorted((a, b) => direction * column.compare(a, b));
  Object.assign(tableState, { column, direction, order });
  drawTable();
}

function drawTable() {
  const columns = tunings.length ? COLUMNS : COLUMNS.slice(0, -2);
  const order = tableState.direction > 0 ? "ascending" : "descending";
  const headings = columns.map((column) => {
    const button = html("button.link", { onclick: () => sortBy(column) }, column.title);
    return html("th", { "aria-sort": column === tableState.column ? order : null }, button);
  });
  const cells = (variant) => columns.map((column) => html("td", column.cell(variant)));
  const matching = matchingVariants();
  const found = pagedTable(headings, matching, 25, (variant) => html("tr", cells(variant)));
  refill(tableBody, matching.length ? found : gap("No variant matches."));
}

function filterMenu({ name, all, valuesOf }) {
  const values = distinct(variants.flatMap(valuesOf)).sort(naturalOrder);
  return menu(name, [all, ...values], values.indexOf(tableState.chosen.get(name)) + 1, (i) => {
    tableState.chosen.set(name, values[i - 1]);
    drawTable();
  });
}

// `chosen` maps the names of filters to their values.
function filterVariants(chosen) {
  Object.assign(tableState, { search: "", chosen: new Map(Object.entries(chosen)) });
  const oninput = (event) => {
    tableState.search = event.target.value;
    drawTable();
  };
  const placeholder = "Search names, reasons, or settings such as unroll=4";
  const search = html("input", { type: "search", "aria-label": "Search", placeholder, oninput });
  fill(tableControls, search, FILTERS.map(filterMenu));
  drawTable();
}

function variantsSection() {
  if (!variants.length)
    return gap("There are no variants. Add a config under `configs/`, and run `kernmill`.");
  filterVariants({});
  return html("div.card", tableControls, tableBody);
}
