// Each shape's rate against what the device allows.

const MAX_POINTS = 300;
const MAX_OTHERS = 3000;

// The share of its roof that the winner reaches; null if no roof is known.
function shareOfRoof(tuning, shape) {
  const seconds = [
    tuning.copyRate > 0 && shape.bytes / tuning.copyRate,
    tuning.hasFlops && tuning.roof.rate > 0 && shape.flops / tuning.roof.rate,
  ].filter((each) => each > 0);
  return seconds.length && shape.time ? (greatest(seconds) * 1e6) / shape.time : null;
}

function roofShape(corners, x) {
  const line = corners.map((corner) => corner.join(",")).join(" ");
  const floor = `${x(x.high)},${PLOT.bottom} ${corners[0][0]},${PLOT.bottom}`;
  return [
    svg("polygon.under-roof", { points: `${line} ${floor}` }),
    svg("polyline.roof", { points: line }),
  ];
}

function flatLabel(text, height) {
  return svg("text.roof-label", { x: PLOT.right - 4, y: height - 14, "text-anchor": "end" }, text);
}

function computeRoof({ copyRate, roof }, x, y) {
  const flat = [x(x.high), y(roof.rate)];
  const label = flatLabel(`best measured: ${prefixed(roof.rate, "FLOP/s")}`, flat[1]);
  if (!copyRate) return [roofShape([[x(x.low), flat[1]], flat], x), label];
  const first = Math.max(x.low, y.low / copyRate);
  const start = [x(first), y(first * copyRate)];
  const ridge = [x(roof.rate / copyRate), flat[1]];
  const angle = (Math.atan2(ridge[1] - start[1], ridge[0] - start[0]) * 180) / Math.PI;
  const transform = `translate(${(start[0] + ridge[0]) / 2} ${(start[1] + ridge[1]) / 2}) rotate(${angle})`;
  const text = `copy: ${prefixed(copyRate, "B/s")}`;
  const slopeLabel = svg("text.roof-label", { transform, y: -12, "text-anchor": "middle" }, text);
  return [roofShape([start, ridge, flat], x), label, slopeLabel];
}

function copyRoof({ copyRate }, x, y) {
  if (!copyRate) return null;
  const corners = [x.low, x.high].map((value) => [x(value), y(copyRate)]);
  return [roofShape(corners, x), flatLabel(`copy: ${prefixed(copyRate, "B/s")}`, y(copyRate))];
}

function flopsChart({ copyRate, roof, dtypes }) {
  const ridge = roof.rate / copyRate;
  const slope = copyRate
    ? "The slope is the device's measured copy rate; data in cache can beat it."
    : "The record has no copy rate, so there is no slope.";
  return {
    caption:
      `${slope} The flat roof is no peak: it is the best rate measured here in ` +
      `${dtypes.join(" and ")}, by ${roof.kernel}.`,
    work: (shape) => shape.flops,
    place: (shape) => shape.flops / shape.bytes,
    titles: ["FLOP per byte", "FLOP/s"],
    inView: { x: copyRate ? [ridge / 2, ridge * 2] : [], y: [roof.rate] },
    drawRoof: computeRoof,
  };
}

function bytesChart({ copyRate }) {
  const caption =
    "The config has no `flops`, so this shows bandwidth. Add that key to get a roofline.";
  return {
    caption: prose(caption),
    work: (shape) => shape.bytes,
    place: (shape) => shape.bytes,
    titles: ["bytes read and written", "bytes/s"],
    inView: { x: [], y: [copyRate] },
    drawRoof: copyRoof,
  };
}

function rooflineCard(view) {
  const { tuning } = view;
  const chart = tuning.hasFlops ? flopsChart(tuning) : bytesChart(tuning);
  const rate = (shape, us) => (chart.work(shape) / us) * 1e6;
  const isPlaceable = (shape) => shape.winner && shape.bytes > 0 && chart.work(shape) > 0;
  const placeable = tuning.shapes.filter(isPlaceable);
  if (!placeable.length) {
    const text = tuning.inBundle
      ? "No timed shape has a size that the config can evaluate. Run `kernmill tune`."
      : "Rates need the kernel's signature, which is in the bundle. Run `kernmill` until the build passes.";
    return card("roofline", "Roofline", null, gap(text));
  }
  const shapes = thinOut(placeable, MAX_POINTS);
  const rates = shapes.map((shape) => rate(shape, shape.time));
  const x = scaleAround([...shapes.map(chart.place), ...chart.inView.x], 1.7, ACROSS);
  const y = scaleAround([...rates, least(rates) / 2, ...chart.inView.y], 2, UP);
  const others = shapes.flatMap((shape) => {
    const times = tuning.entries.map((entry) => entry.us[shape.index]).filter(Boolean);
    const shown = thinOut(ascending(times), Math.min(40, Math.floor(MAX_OTHERS / shapes.length)));
    const inView = shown.map((us) => rate(shape, us)).filter((each) => each >= y.low);
    return inView.map((each) => [x(chart.place(shape)), y(each)]);
  });
  const axis = (scale, title) => ({ scale, title, ticks: decimalTicks(scale), label: prefixed });
  const figure = plot(
    "Roofline",
    axis(x, chart.titles[0]),
    axis(y, chart.titles[1]),
    chart.drawRoof(tuning, x, y),
    svg("path.others", { d: dotsPath(others) }),
    shapes.map((shape, i) => shapePoint(view, shape, x(chart.place(shape)), y(rates[i]))),
  );
  const omitted = tuning.shapes.length - shapes.length;
  const footnote = `Letters are winners, and grey dots the other variants.${omitted ? ` ${count(omitted, "shape")} not drawn.` : ""}`;
  return card("roofline", "Roofline", chart.caption, figure, html("p.footnote", footnote));
}
