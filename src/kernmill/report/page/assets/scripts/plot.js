// A frame with logarithmic axes.

const PLOT = { width: 640, height: 400, left: 58, right: 626, top: 14, bottom: 356 };
const ACROSS = [PLOT.left, PLOT.right];
const UP = [PLOT.bottom, PLOT.top];

// A logarithmic scale for the positive values, with a factor of `margin` to spare at each end.
// What lies outside goes to the nearer end.
function scaleAround(values, margin, [from, to]) {
  const positive = values.filter((value) => value > 0 && value < Infinity);
  if (!positive.length) positive.push(1);
  const [low, high] = [least(positive) / margin, greatest(positive) * margin];
  const scale = (value) => {
    const share = Math.log(Math.min(Math.max(value, low), high) / low) / Math.log(high / low);
    return from + share * (to - from);
  };
  return Object.assign(scale, { low, high });
}

function ticks({ low, high }, base, steps = [1]) {
  const found = [];
  for (let power = Math.floor(Math.log(low) / Math.log(base)); base ** power <= high; power++) {
    found.push(...steps.map((step) => step * base ** power).filter((v) => v >= low && v <= high));
  }
  const stride = Math.ceil(found.length / 8);
  return found.filter((_, i) => i % stride === 0);
}

const decimalTicks = (scale) => ticks(scale, 10, scale.high / scale.low < 300 ? [1, 2, 5] : [1]);

// An axis is {scale, ticks, label, title}. Without `y`, there is only the one below.
function plot(description, x, y, ...content) {
  const { width, height, left, right, top, bottom } = PLOT;
  const tick = (label, x, y, anchor) => svg("text.tick", { x, y, "text-anchor": anchor }, label);
  const xTick = (value) => [
    svg("line.grid", { x1: x.scale(value), x2: x.scale(value), y1: top, y2: bottom }),
    tick(x.label(value), x.scale(value), bottom + 17, "middle"),
  ];
  const yTick = (value) => [
    svg("line.grid", { x1: left, x2: right, y1: y.scale(value), y2: y.scale(value) }),
    tick(y.label(value), left - 7, y.scale(value) + 4, "end"),
  ];
  const title = (text, transform) =>
    svg("text.title", { transform, "text-anchor": "middle" }, text);
  return svg(
    "svg.plot",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description },
    x.ticks.map(xTick),
    title(x.title, `translate(${(left + right) / 2} ${height - 5})`),
    y && [y.ticks.map(yTick), title(y.title, `translate(12 ${(top + bottom) / 2}) rotate(-90)`)],
    content,
  );
}

// Many dots as one element.
const dotsPath = (points) => points.map(([x, y]) => `M${x.toFixed(1)} ${y.toFixed(1)}h0`).join("");

// A tuned shape, marked as its winner. A click puts the shape in focus.
function shapePoint(view, shape, x, y, classes = "") {
  const { tuning } = view;
  const { id } = shape.winner.variant;
  const { letter, colour } = markOf(tuning, id);
  const describe = () => [
    shapeText(shape),
    id,
    [duration(shape.time), rateText(tuning, shape, shape.time)].filter(Boolean).join(" · "),
    shape.winner.stale && "stale: measured on another binary",
  ];
  const attributes = {
    transform: `translate(${x} ${y})`,
    style: { "--colour": colour },
    onclick: () => view.toggleShape(shape),
    ...withTooltip(describe),
  };
  const states = when(view.shape === shape, "focused") + when(shape.winner.stale, "stale");
  const mark = [svg("circle", { r: 9 }), svg("text", { y: 3.7 }, letter)];
  return svg(`g.point${states}${classes}`, attributes, mark);
}
