// Draws each tunable's effect.

const MAX_LEVELS = 12;
const STRIP = { width: 160, height: 20, dots: 48 };

function strip(level) {
  const { width, height, dots } = STRIP;
  const speeds = thinOut(ascending(level.members.map((member) => member.speed)), dots);
  // The golden ratio scatters the dots evenly, and the same way each time.
  const points = speeds.map((speed, i) => [
    2 + speed * (width - 4),
    4 + ((0.5 + i * 0.618) % 1) * (height - 8),
  ]);
  return svg(
    "svg.strip",
    { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": true },
    svg("rect.track", { width, height }),
    svg("rect.reach", { width: level.reach * width, height }),
    svg("path", { d: dotsPath(points) }),
  );
}

function pairedText(effect, level) {
  if (level === effect.best) return muted("base");
  if (level.ratio === null) return muted("–");
  const change = Math.round((level.ratio - 1) * 100);
  return `${change < 0 ? "−" : change > 0 ? "+" : ""}${Math.abs(change)}%`;
}

function levelRow(effect, level, shapeCount) {
  const describe = () => [
    `${effect.name} = ${level.value}`,
    `${count(level.members.length, "variant")}, timed on ${level.covered} of ${count(shapeCount, "shape")}`,
    level !== effect.best &&
      `${count(level.pairs, "pair")} with ${effect.best.value} that differ in nothing else`,
  ];
  return html(
    `tr${when(level === effect.best, "best")}`,
    withTooltip(describe),
    html("td.mono.value", level.value),
    html("td.wide", strip(level)),
    numberCell(percent(level.reach), level.covered < effect.best.covered && "*"),
    numberCell(pairedText(effect, level)),
  );
}

function effectPanel(effect, shapeCount) {
  const levels = effect.levels.slice(0, MAX_LEVELS).sort((a, b) => naturalOrder(a.value, b.value));
  const omitted = effect.levels.length - levels.length;
  const title = "Paired, its fastest value over its slowest";
  const spread = effect.spread && html("span.spread", { title }, `${effect.spread.toFixed(2)}×`);
  const rows = levels.map((level) => levelRow(effect, level, shapeCount));
  return html(
    "div.effect",
    html("h4", html("span.mono", effect.name), muted(effect.implementation), spread),
    table(["", "", numberHeading("Best"), numberHeading("Paired")], rows),
    omitted > 0 && html("p.footnote", `and ${count(omitted, "lesser value")}`),
  );
}

function tunablesCard({ tuning, shape }) {
  const shapes = shape ? [shape] : tuning.shapes;
  const effects = tunableEffects(tuning, shapes);
  const title = `What each tunable does ${shape ? `at ${shapeText(shape)}` : "over all shapes"}`;
  if (!effects.length) {
    const text =
      "The timed variants differ in no tunable. Give one a list of values, and run `kernmill tune`.";
    return card("tunables", title, null, gap(text));
  }
  const caption =
    "Dots are variants, from slow to the fastest. Best is the speed left if the tunable is fixed at that value " +
    "(* on fewer shapes). Paired is the change from the base among variants that differ in nothing else.";
  const panel = (effect) => effectPanel(effect, shapes.length);
  return card("tunables", title, caption, pagedList("div.effects", effects, 12, panel));
}
