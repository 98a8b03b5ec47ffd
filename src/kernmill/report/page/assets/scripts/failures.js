// Variants that failed or were rejected, grouped by cause, with their logs.

const headline = (text) => text.trim().split("\n", 1)[0];

// A failure is {variant, status, place, reason, key, draw}. Those with equal keys are one cause.
function failuresOf(variant) {
  const onDevices = variant.faults.map(([device, pieces]) => {
    const [place, reason] = [`${variant.kernel} on ${device}`, textOf(variant, pieces)];
    const key = place + headline(reason).replace(/[\d.]+/g, "0");
    const draw = () => html("pre.reason", reason);
    return { variant, status: "failed on a device", place, reason, key, draw };
  });
  if (variant.cause === null) return onDevices;
  const { status, kernel: place, cause: key } = variant;
  const [reason, draw] = [textOf(variant, variant.reason), () => failureView(variant)];
  return [{ variant, status, place, reason, key, draw }, ...onDevices];
}

// The settings that all of a cause's variants share and some of their siblings lack.
function sharedSettings(members) {
  const flavorWords = (each) => pairsText(each.flavor).split(" ");
  const wordsOf = (each) => [...tunableWords(each), ...flavorWords(each), ...targetWords(each)];
  const { kernel, implementation } = members[0].variant;
  const siblings = kernels.get(kernel).filter((each) => each.implementation === implementation);
  const allHave = (group, word) => group.every((variant) => wordsOf(variant).includes(word));
  const failed = members.map((member) => member.variant);
  return wordsOf(failed[0]).filter((word) => allHave(failed, word) && !allHave(siblings, word));
}

function causeBody(members) {
  const shown = html("div");
  const show = ({ variant, draw }) => fill(shown, html("h4", variantLink(variant)), draw());
  show(members[0]);
  if (members.length === 1) return shown;
  const shared = sharedSettings(members).map(code);
  const link = (each) => variantLink(each.variant, each.variant.id, () => show(each));
  const list = pagedList("ul.members", members, 10, (each) => html("li", link(each)));
  const summary = shared.length > 0 && html("p.shared", muted("All have"), shared);
  return html("div.split", html("div", summary, list), shown);
}

// The body is made on opening, since logs are long.
function causeView(cause, isOpen) {
  const { status, place, reason } = cause[0];
  const summary = html(
    "summary",
    badge(status),
    html("strong", place),
    html("span.mono.headline", headline(reason)),
    muted(count(cause.length, "variant")),
  );
  const open = () => details.childElementCount === 1 && details.append(causeBody(cause));
  const details = html("details.card.cause", { open: isOpen ? "" : null, ontoggle: open }, summary);
  if (isOpen) open();
  return details;
}

const urgency = ([{ status }]) => ["failed", "failed on a device", "rejected"].indexOf(status);
const causes = [...Map.groupBy(variants.flatMap(failuresOf), ({ key }) => key).values()];
causes.sort((a, b) => urgency(a) - urgency(b) || b.length - a.length);

function failuresSection() {
  const view = (cause) => causeView(cause, cause === causes[0] && cause[0].status === "failed");
  return pagedList("div.stack.tight", causes, 10, view);
}
