// Numbers and names as text.

const wholeFormat = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const shortFormat = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const exactFormat = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 16 });
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

const whole = (number) => wholeFormat.format(number);
const short = (number) => shortFormat.format(number);
const exact = (number) => exactFormat.format(number);
const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(share * 100)}%`;
const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

function prefixed(number, unit = "") {
  const rounded = Number(number.toPrecision(3));
  const step = Math.max(0, Math.min(6, Math.floor(Math.log10(rounded) / 3) || 0));
  const prefix = ["", "k", "M", "G", "T", "P", "E"][step];
  return `${short(rounded / 1000 ** step)}${unit && " "}${prefix}${unit}`;
}

function duration(us) {
  if (us < 999.5) return `${short(us)} µs`;
  return us < 999500 ? `${short(us / 1e3)} ms` : `${short(us / 1e6)} s`;
}

// A shape or a flavor: "m:64,n:96" becomes "m=64 n=96".
const pairsText = (text) => text.replace(/(^|,)(\w+):/g, " $2=").trim();
const shapeText = (shape) => pairsText(shape.text) || "no sizes";
const deviceText = (tuning) => `${tuning.device} · ${tuning.architecture}`;
const tunableWords = (variant) => variant.names.map((name, i) => `${name}=${variant.values[i]}`);
const targetWords = (variant) => [variant.target, variant.hinted ? "hinted" : "unhinted"];

// In flops where the config counts them, else in bytes; null if neither is known.
function rateText(tuning, shape, us) {
  const [work, unit] = tuning.hasFlops ? [shape.flops, "FLOP/s"] : [shape.bytes, "B/s"];
  return work > 0 && us ? prefixed((work / us) * 1e6, unit) : null;
}
