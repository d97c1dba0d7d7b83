// Shows generated code, which is C, C++ or MLIR, with its tokens in colour.

const TOKEN = new RegExp(
  [
    /(?<comment>\/\*.*?(?:\*\/|$)|\/\/.*)/,
    /(?<string>"(?:[^"\\]|\\.)*")/,
    /(?<keyword>^\s*#\w+|\b(?:break|const|constexpr|continue|else|extern|for|if|inline|restrict|return|static|struct|template|typedef|while|func\.func|scf\.\w+)\b)/,
    /(?<type>\b(?:auto|bool|char|double|float|half|int|void|index|memref|\w+_t|b?[fiu]\d\d?(?:x\d+)?)\b)/,
    /(?<number>(?<![\w%])\d[\w.]*)/,
    /(?<call>\b(?:hivm\.[\w.]+|[A-Za-z_]\w*(?=\()))/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

function lineElement(line) {
  const parts = [];
  let end = 0;
  for (const match of line.matchAll(TOKEN)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    parts.push(line.slice(end, match.index), html("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  return html("div", {}, parts, line.slice(end));
}

const codeElement = (lines) => html("pre", { class: "code", tabindex: 0 }, lines.map(lineElement));

function openReader(title, lines) {
  const reader = byId("reader");
  fill(
    reader,
    html(
      "div",
      { class: "bar" },
      html("h2", {}, title),
      button("Close", () => reader.close()),
    ),
    codeElement(lines),
  );
  reader.showModal();
}

// The start of one of a step's listings, with buttons for the others and for the whole.
function listingsElement(step) {
  const PREVIEW = 150;
  const holder = html("div", {});
  function show(chosen) {
    const [title, code] = step.listings[chosen];
    const lines = page.codes[code].trimEnd().split("\n");
    const tabs = step.listings.map(([name], i) => button(name, () => show(i), { "aria-pressed": i === chosen }));
    const open = button(`Open all ${counted(lines.length, "line")}`, () => openReader(`${step.name}: ${title}`, lines));
    fill(
      holder,
      html("div", { class: "bar" }, html("div", { class: "buttons" }, tabs.length > 1 && tabs), open),
      sharers[code] > 1 && remark(`${whole(sharers[code])} kernels share this code, which is named after the first.`),
      codeElement(lines.slice(0, PREVIEW)),
    );
  }
  show(0);
  return holder;
}
