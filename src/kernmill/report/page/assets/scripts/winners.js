// Which variant wins each shape, and how the winners fare on each other's shapes.

const MAX_COMPARED = 16;

// Tunables on which all the marked variants agree say nothing about any of them.
function distinguishingWords(marked) {
  const wordsOf = (each) => [each.implementation, ...tunableWords(each), ...targetWords(each)];
  const lists = marked.map(wordsOf);
  const common = (lists[0] ?? []).filter((word) => lists.every((list) => list.includes(word)));
  return (variant) => {
    const own = wordsOf(variant).filter((word) => !common.includes(word) && word !== "hinted");
    return own.join(" ") || variant.id;
  };
}

function legend(tuning) {
  const entries = tuning.marked;
  const labelOf = distinguishingWords(entries.map((entry) => entry.variant));
  const item = ({ variant, wins, stale }) =>
    html(
      "li",
      markBadge(tuning, variant.id),
      variantLink(variant, labelOf(variant)),
      stale && badge("stale"),
      muted(count(wins, "win")),
    );
  return pagedList("ul.legend", entries, 24, item);
}

function heatCell(entry, shape) {
  const us = entry.us[shape.index];
  if (us === undefined) return html("td.heat.muted", { title: "not timed" }, "·");
  if (us === REFUSED) return html("td.heat.muted", { title: "its guards refuse this shape" }, "×");
  const speed = relativeSpeed(entry, shape);
  const attributes = {
    // Cubed, since the differences that matter are near the top.
    style: { "--heat": percent(0.04 + 0.5 * speed ** 3) },
    ...withTooltip(() => [shapeText(shape), entry.variant.id, duration(us)]),
  };
  return html(`td.heat${when(shape.winner === entry, "won")}`, attributes, Math.round(speed * 100));
}

function winnerCells(tuning, shape) {
  if (!shape.winner) return html("td.muted", { colspan: 4 }, "every timed variant refuses it");
  const { variant, stale } = shape.winner;
  const share = shareOfRoof(tuning, shape);
  const badges = [
    stale && badge("stale"),
    variant.id !== shape.winnerId &&
      explainedBadge("undecided", "The record names no winner; this is the fastest."),
    shape.budget > 0 && explainedBadge("cut short", `The search ended after ${shape.budget} s.`),
  ];
  const noise = shape.noise > 0 && muted(` ±${(shape.noise * 100).toFixed(1)}%`);
  return [
    html("td", markBadge(tuning, variant.id), muted(` of ${whole(shape.timed)} `), badges),
    numberCell(duration(shape.time), noise),
    numberCell(rateText(tuning, shape, shape.time)),
    html("td", share !== null && meter(share)),
  ];
}

function winnersCard(view) {
  const { tuning } = view;
  const mostWins = tuning.marked.toSorted((a, b) => b.wins - a.wins).slice(0, MAX_COMPARED);
  const compared = tuning.marked.filter((entry) => mostWins.includes(entry));
  const headings = [
    "Shape",
    "Winner",
    numberHeading("Time"),
    numberHeading("Rate"),
    "Of the roof",
    ...compared.map((entry) => html("th.heat", markBadge(tuning, entry.variant.id))),
  ];
  const row = (shape) => {
    const isFocused = shape === view.shape;
    const attributes = { "aria-pressed": isFocused, onclick: () => view.toggleShape(shape) };
    return html(
      `tr${when(isFocused, "focused")}`,
      html("td", html("button.link.mono", attributes, shapeText(shape))),
      winnerCells(tuning, shape),
      compared.map((entry) => heatCell(entry, shape)),
    );
  };
  const caption =
    "Each cell is a winner's speed as a percentage of the fastest at that shape. × is refused by its guards, and · not timed.";
  const rows = pagedTable(headings, tuning.shapes, 20, row, view.shape);
  return card("winners", "Which variant wins where", caption, rows);
}

function rankingCard({ tuning, shape }) {
  const speedOf = (entry) => (shape ? relativeSpeed(entry, shape) : entry.speed);
  const coverage = (entry) => (shape ? 1 : entry.us.filter(Boolean).length);
  const ranked = tuning.entries
    .filter(speedOf)
    .map((entry) => ({ entry, speed: speedOf(entry), covered: coverage(entry) }))
    .sort((a, b) => b.covered - a.covered || b.speed - a.speed);
  const row = ({ entry: { variant, stale, us }, speed, covered }) => {
    const name = [markBadge(tuning, variant.id), variantLink(variant), stale && badge("stale")];
    return html(
      "tr",
      html("td.fills", html("span.leaf", name)),
      numberCell(shape ? duration(us[shape.index]) : `${covered} of ${tuning.shapes.length}`),
      html("td", meter(speed)),
    );
  };
  const headings = ["Variant", numberHeading(shape ? "Time" : "Shapes"), "Of the fastest"];
  const rows = pagedTable(headings, ranked, 10, row);
  if (shape) return card("ranking", `Fastest at ${shapeText(shape)}`, null, rows);
  const caption =
    "Those timed on the most shapes, by their geometric mean. Choose a shape to rank it alone.";
  return card("ranking", "Best all-rounders", caption, rows);
}
