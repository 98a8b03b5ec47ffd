// All that is known of one variant, in a panel over the page.

const drawer = html("dialog.drawer", {
  "aria-label": "Variant",
  onclick: (event) => event.target === drawer && drawer.close(),
});

// The page is in generated/. A path that could lead out of that folder gets no link.
function fileLink(variant, file) {
  const path = file.replace(/^\.\//, () => `generated/${variant.kernel}/${variant.id}/`);
  if (!/^generated(\/\w[\w.+-]*)+$/.test(path)) return code(path);
  const href = `./${path.slice("generated/".length)}`;
  return html("a", { href, title: path }, path.split("/").pop());
}

function logViews(variant) {
  return variant.logs.map(([file, pieces]) => [
    html("h4", fileLink(variant, file)),
    pieces
      ? html("pre.log", { tabindex: 0 }, textOf(variant, pieces))
      : gap("This log is not included: it could not be read, or the page already holds too many."),
  ]);
}

// A log begins with its variant's reason, so that is given only where no log does.
function failureView(variant) {
  const reason = textOf(variant, variant.reason);
  const isInLog = variant.logs.some(
    ([, pieces]) => pieces && textOf(variant, pieces).startsWith(reason),
  );
  return [reason !== "" && !isInLog && html("pre.reason", reason), logViews(variant)];
}

function timeCells(entry, shape) {
  const us = entry.us[shape.index];
  if (!us) return html("td.muted", { colspan: 3 }, "its guards refuse this shape");
  return [
    numberCell(duration(us)),
    numberCell(rateText(entry.tuning, shape, us)),
    html("td", meter(relativeSpeed(entry, shape)), shape.winner === entry && badge("wins")),
  ];
}

function timingsView(entry) {
  const shapes = entry.tuning.shapes.filter((shape) => entry.us[shape.index] !== undefined);
  const row = (shape) => html("tr", html("td.mono", shapeText(shape)), timeCells(entry, shape));
  const headings = ["Shape", numberHeading("Time"), numberHeading("Rate"), "Of the fastest"];
  return [
    html("h4", deviceText(entry.tuning), " ", entry.stale && badge("stale")),
    entry.stale &&
      gap("These times are of a different binary than the one that ships. Run `kernmill tune`."),
    pagedTable(headings, shapes, 30, row),
  ];
}

function absenceNote(variant) {
  if (variant.status !== "not built") return "";
  return variant.ships
    ? "The bundle holds it from an earlier build."
    : "A tuning record lists it, but the last build did not make it.";
}

function statesOf({ status, ships, faults, stale }) {
  const states = [
    status,
    ships && "ships",
    faults.length > 0 && "failed on a device",
    stale && "stale",
  ];
  return states.filter(Boolean);
}

const statusBadges = (variant) => statesOf(variant).map(badge);

function openVariant(variant) {
  const facts = [
    ["Kernel", variant.kernel],
    ["Implementation", variant.implementation],
    ["Target", variant.target + (variant.hinted ? ", hinted" : "")],
    ["Flavor", pairsText(variant.flavor)],
    ["Tunables", tunableWords(variant).map(code)],
    ["Evidence", variant.evidence && [badge(variant.evidence)]],
    ["Note", textOf(variant, variant.note) || absenceNote(variant)],
    ["Files", variant.files.map((file) => fileLink(variant, file))],
  ].filter(([, value]) => value.length);
  const definition = ([name, value]) => [html("dt", name), html("dd", value)];
  const close = html("button", { onclick: () => drawer.close() }, "Close");
  const content = [
    html("header", html("h2.mono", variant.id), close),
    html("p", statusBadges(variant)),
    html("dl", facts.map(definition)),
    failureView(variant),
    variant.faults.map(([device, pieces]) => [
      html("h4", `Failed on ${device}`),
      html("pre.reason", textOf(variant, pieces)),
    ]),
    variant.entries.map(timingsView),
  ];
  fill(drawer, html("div", content));
  tooltip.hidden = true;
  drawer.showModal();
}

const variantLink = (variant, label = variant.id, onclick = () => openVariant(variant)) =>
  html("button.link.mono", { title: variant.id, onclick }, label);
