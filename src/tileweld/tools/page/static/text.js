// Makes elements, and words numbers. Every text reaches the document through `fill`, as a text node.

const byId = (id) => document.getElementById(id);

// A name must not be able to hide, to start a line, or to turn its neighbours around.
const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;
const printable = (text) => text.replace(UNPRINTABLE, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`);

// Children may be nested in lists. A child that is null, false or empty is left out.
function fill(node, ...children) {
  const content = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) content.append(child);
    else if (child || child === 0) content.append(printable(String(child)));
  }
  node.replaceChildren(content);
  return node;
}

function dress(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  return node;
}

const html = (tag, attributes, ...children) => fill(dress(document.createElement(tag), attributes), children);
const svg = (tag, attributes, ...children) =>
  fill(dress(document.createElementNS(byId("drawing").namespaceURI, tag), attributes), children);
const button = (text, click, attributes = {}) => html("button", { type: "button", click, ...attributes }, text);
const remark = (...children) => html("p", { class: "remark" }, children);

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);
const most = (items, of) => items.reduce((best, item) => Math.max(best, of(item) ?? 0), 0);
const rectangle = (x, y, width, height) => `M${x} ${y}h${width}v${height}h${-width}z`;

const whole = (value) => Math.round(value).toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const shortened = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const percent = (share) => `${share < 0.095 ? Number((100 * share).toPrecision(2)) : whole(100 * share)}%`;
const rounded = (value) => Number(value.toPrecision(3));

// Three digits, in the largest of the units, each a thousand times the last, that leaves a whole part.
function scaled(value, units) {
  let step = 0;
  while (step < units.length - 1 && Math.abs(value) >= 999.5) [value, step] = [value / 1000, step + 1];
  return `${rounded(value)}${units[step]}`;
}

const bytesText = (count) => scaled(count, [" B", " kB", " MB", " GB", " TB"]);
const secondsText = (seconds) => (seconds ? scaled(seconds * 1e9, [" ns", " µs", " ms", " s"]) : "0");
const flopsText = (count) => scaled(count, [" FLOP", " kFLOP", " MFLOP", " GFLOP", " TFLOP"]);
const shapeText = (tensor) => `${tensor.dtype}[${tensor.shape.join(", ")}]`;
const tensorName = ({ name, near, role, buffer }) =>
  name || (near ? `${role === "weights" ? "from" : "toward"} ${near}` : buffer);

// A long list shows its start until the reader asks for the rest.
function listOf(items, itemOf, count = 8) {
  const list = html("ul", {});
  const show = (shown) =>
    fill(
      list,
      shown.map((item) => html("li", {}, itemOf(item))),
    );
  const isLong = items.length > count + 2;
  show(isLong ? items.slice(0, count) : items);
  const more = button(`Show all ${whole(items.length)}`, () => show(items), { class: "link" });
  if (isLong) list.append(html("li", {}, more));
  return list;
}
