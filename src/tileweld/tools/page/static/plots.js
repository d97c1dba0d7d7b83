// What the plots share.

const FRAME = { left: 78, right: 14, top: 12, bottom: 42 };

// One path for all the items of each class, so that thousands cost little. What a search leaves out lies below.
function solids(items, classOf, shapeOf) {
  const paths = new Map([["faint", []]]);
  for (const item of items) {
    const name = classOf(item);
    if (!paths.has(name)) paths.set(name, []);
    paths.get(name).push(shapeOf(item));
  }
  return [...paths].map(([name, parts]) => svg("path", { class: `solid ${name}`, d: parts.join("") }));
}

// Each bar is a label, where it starts and how long it is as shares of the width, a figure, and a class.
function barsElement(bars) {
  const row = ([label, start, length, figure, name]) => [
    html("span", {}, label),
    html("div", {}, html("u", { class: name, style: { marginLeft: `${100 * start}%`, width: `${100 * length}%` } })),
    html("b", {}, figure),
  ];
  return html("div", { class: "bars" }, bars.map(row));
}

// An axis has its ticks, and gives the share of its length at which a value lies.
function linearAxis(low, high, count, title, text, least = 0) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = Math.max([1, 2, 5, 10].find((n) => n * power >= (high - low) / count) * power, least);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(n * step);
  return { ticks, title, text, share: (value) => (value - low) / (high - low) };
}

function logAxis(values, count, title, text) {
  const logs = values.map(Math.log10);
  const [from, to] = [logs.reduce((a, b) => Math.min(a, b)) - 0.25, logs.reduce((a, b) => Math.max(a, b)) + 0.25];
  const [digits, stride] = [(to - from) * 3 <= count ? [1, 2, 5] : [1], Math.ceil((to - from) / count)];
  const ticks = [];
  for (let power = Math.floor(from); power <= to; power += stride) ticks.push(...digits.map((n) => n * 10 ** power));
  const [low, high] = [10 ** from, 10 ** to];
  const share = (value) => (Math.log10(value) - from) / (to - from);
  return { ticks: ticks.filter((tick) => tick >= low && tick <= high), title, text, share, low, high };
}

// An empty plot, and the functions that place a value in it.
function plot(width, height, across, up) {
  const { left, top } = FRAME;
  const [right, bottom] = [width - FRAME.right, height - FRAME.bottom];
  const x = (value) => left + across.share(value) * (right - left);
  const y = (value) => bottom - up.share(value) * (bottom - top);
  const grid = [
    ...across.ticks.map((v) => `M${x(v)} ${top}V${bottom}`),
    ...up.ticks.map((v) => `M${left} ${y(v)}H${right}`),
  ];
  const element = svg(
    "svg",
    { class: "plot", width, height, role: "img", "aria-label": `${up.title} against ${across.title}` },
    svg("path", { class: "grid", d: grid.join("") + rectangle(left, top, right - left, bottom - top) }),
    across.ticks.map((value) => svg("text", { x: x(value), y: bottom + 16 }, across.text(value))),
    up.ticks.map((value) => svg("text", { class: "end", x: left - 7, y: y(value) + 4 }, up.text(value))),
    svg("text", { x: (left + right) / 2, y: height - 6 }, across.title),
    svg("text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)` }, up.title),
  );
  return { element, x, y, right, bottom };
}
