// The facts (page/facts.py says what they mean), what follows from them, and what the reader has chosen.

const page = JSON.parse(byId("facts").textContent);
const { steps, tensors, graphs } = page;

const KINDS = {
  matmul: "matrix products",
  reduce: "reductions",
  map: "elementwise loops",
  routine: "routine",
  fallback: "Python fallback",
  control: "control, on the host",
};

const timed = steps.filter((step) => step.spent);
const totalTime = sum(timed, (step) => step.spent.total);
const longestTime = most(timed, (step) => step.spent.total);
const timeText = page.simulated ? (cycles) => `${whole(cycles)} cycles` : secondsText;

// As in "MatMul, Add ×2".
function kindsText(step) {
  if (step.kind === "conversion") return [step.reads, step.writes].map(([n]) => tensors[n].layout).join(" → ");
  const counts = new Map();
  for (const [op] of step.ops) counts.set(op, (counts.get(op) ?? 0) + 1);
  const text = [...counts].map(([op, count]) => (count > 1 ? `${op} ×${count}` : op)).join(", ");
  return text || "a copy";
}

const sharers = page.codes.map(() => 0);
steps.forEach((step, number) => Object.assign(step, { number, later: [], kinds: kindsText(step) }));
// The steps that compute each source op. One with neither a name nor results cannot be told from its like.
const opKey = ([op, name, results]) => (name || results.length ? JSON.stringify([op, name, results]) : null);
const parts = new Map();
for (const step of steps) {
  for (const key of new Set(step.ops.map(opKey).filter(Boolean))) (parts.get(key) ?? parts.set(key, []).get(key)).push(step);
  for (const [earlier, reason] of step.borders) steps[earlier].later.push([step.number, reason]);
  for (const child of step.children) graphs[child].owner ??= step;
  for (const [, code] of step.listings) sharers[code]++;
}

// `matches` is the set of steps that hold all the search's `terms`, or null if there are none.
const state = { step: null, graph: graphs[0] ?? null, view: "graph", terms: [], matches: null };
const watchers = [];
// What each part of the page does for a key: it gives whether it took it. main.js decides whom to ask.
const keys = {};

// Tells each watcher which fields have changed.
function change(fields) {
  const changed = new Set(Object.keys(fields).filter((name) => state[name] !== fields[name]));
  Object.assign(state, fields);
  if (changed.size) for (const watcher of watchers) watcher(changed);
}

const wordsOf = (texts) => texts.map(printable).join("\n").toLowerCase();
const holdsTerms = (words, terms) => terms.every((term) => words.includes(term));
const select = (step) => step && change({ step, graph: graphs[step.graph] });
const openGraph = (graph, more) => change({ graph, step: graph.count ? steps[graph.first] : state.step, ...more });
const isDimmed = (step) => state.matches !== null && !state.matches.has(step);
const stepLink = (step) => button(step.name, () => select(step), { class: "link" });
const stepLinks = (some) => [
  some.slice(0, 6).map((step, i) => [i > 0 && ", ", stepLink(step)]),
  some.length > 6 && ` and ${whole(some.length - 6)} more`,
];
const swatch = (kind) => html("i", { class: `swatch ${kind}` });

// How well a whole name fits a step: 0 for its own, 1 for what it computes, 2 for what it reads, and 3 for none.
function exactness(step, name) {
  const has = (names) => names.some((each) => each && printable(each).toLowerCase() === name);
  const named = (numbers) => numbers.map((number) => tensors[number].name);
  if (has([step.name, step.name.split("_")[0]])) return 0;
  if (has([...step.ops.flatMap(([, own, results]) => [own, ...results]), ...named(step.writes)])) return 1;
  return has(named(step.reads)) ? 2 : 3;
}

const removedText = ([op, name, results]) =>
  `${op} ${name || `→ ${results.join(", ")}`} was removed: it is constant, changes no element, or no output needs it.`;

function legendOf(shown) {
  const present = new Set(shown.map((step) => step.kind));
  const kinds = Object.keys(KINDS).filter((kind) => present.has(kind));
  return kinds.map((kind) => html("span", {}, swatch(kind), KINDS[kind]));
}

// Shows the lines that `find` gives for the pointer's place in the element, and selects their step on a click.
function hover(element, find) {
  const tip = byId("tip");
  const at = (event) => {
    const { left, top } = element.getBoundingClientRect();
    return find(event.clientX - left, event.clientY - top);
  };
  return dress(element, {
    pointermove(event) {
      const found = event.buttons ? null : at(event);
      tip.hidden = !found;
      element.classList.toggle("pointing", Boolean(found?.step));
      if (!found) return;
      fill(
        tip,
        found.lines.map((line) => html("div", {}, shortened(line, 160))),
      );
      const left = clamp(event.clientX + 14, 0, innerWidth - tip.offsetWidth - 8);
      const fitsBelow = event.clientY + 24 + tip.offsetHeight < innerHeight;
      dress(tip, {
        style: { left: `${left}px`, top: `${event.clientY + (fitsBelow ? 16 : -8 - tip.offsetHeight)}px` },
      });
    },
    pointerleave: () => (tip.hidden = true),
    click: (event) => element.dataset.dragged || select(at(event)?.step),
  });
}

function stepTip(step, ...more) {
  const time = step.spent ? [`${timeText(step.spent.total)}, ${percent(step.spent.total / totalTime)} of all`] : [];
  return { step, lines: [step.name, step.kinds, ...time, ...more] };
}
