// Variants that failed or were rejected, grouped by cause, with their logs.

const headline = (text) => text.trim().split("\n", 1)[0];

// A cause is {status, place, members}, and a member {variant, reason, draw}.
function buildCauses() {
  const groups = groupBy(
    variants.filter((variant) => variant.cause !== null),
    (variant) => variant.cause,
  );
  const member = (variant) => ({
    variant,
    reason: textOf(variant, variant.reason),
    draw: () => failureView(variant),
  });
  return [...groups.values()].map((group) => ({
    status: group[0].status,
    place: group[0].kernel,
    members: group.map(member),
  }));
}

function deviceCauses() {
  const members = variants.flatMap((variant) =>
    variant.faults.map(([device, pieces]) => {
      const reason = textOf(variant, pieces);
      return {
        variant,
        reason,
        place: `${variant.kernel} on ${device}`,
        draw: () => html("pre.reason", {}, reason),
      };
    }),
  );
  const groups = groupBy(
    members,
    ({ place, reason }) => place + headline(reason).replace(/[\d.]+/g, "0"),
  );
  return [...groups.values()].map((group) => ({
    status: "failed on a device",
    place: group[0].place,
    members: group,
  }));
}

// The settings that all of a cause's variants share and some of their siblings lack.
function sharedSettings(members) {
  const wordsOf = (variant) => [
    ...tunableWords(variant),
    ...pairsText(variant.flavor).split(" "),
    variant.target,
    variant.hinted ? "hinted" : "unhinted",
  ];
  const { kernel, implementation } = members[0].variant;
  const siblings = kernels
    .get(kernel)
    .filter((variant) => variant.implementation === implementation);
  const allHave = (group, word) => group.every((variant) => wordsOf(variant).includes(word));
  const failed = members.map((member) => member.variant);
  return wordsOf(failed[0]).filter((word) => allHave(failed, word) && !allHave(siblings, word));
}

function causeBody({ members }) {
  const shown = html("div");
  const show = ({ variant, draw }) => fill(shown, html("h4", {}, variantLink(variant)), draw());
  show(members[0]);
  if (members.length === 1) return shown;
  const shared = sharedSettings(members).map((word) => html("code", {}, word));
  const item = (member) =>
    html(
      "li",
      {},
      html(
        "button.link.mono",
        { title: member.variant.id, onclick: () => show(member) },
        member.variant.id,
      ),
    );
  const list = paged(members, 10, (some) => html("ul.members", {}, some.map(item)));
  return html(
    "div.split",
    {},
    html("div", {}, shared.length > 0 && html("p.shared", {}, muted("All have"), shared), list),
    shown,
  );
}

// The body is made on opening, since logs are long.
function causeView(cause, isOpen) {
  const { status, place, members } = cause;
  const summary = html(
    "summary",
    {},
    badge(status),
    html("strong", {}, place),
    html("span.mono.headline", {}, headline(members[0].reason)),
    muted(count(members.length, "variant")),
  );
  const open = () => details.childElementCount === 1 && details.append(causeBody(cause));
  const details = html("details.card.cause", { open: isOpen ? "" : null, ontoggle: open }, summary);
  if (isOpen) open();
  return details;
}

const CAUSE_ORDER = ["failed", "failed on a device", "rejected"];
const causes = [...buildCauses(), ...deviceCauses()].sort(
  (a, b) =>
    CAUSE_ORDER.indexOf(a.status) - CAUSE_ORDER.indexOf(b.status) ||
    b.members.length - a.members.length,
);

function failuresSection() {
  const view = (cause) => causeView(cause, cause === causes[0] && cause.status === "failed");
  return paged(causes, 10, (some) => html("div.stack.tight", {}, some.map(view)));
}
