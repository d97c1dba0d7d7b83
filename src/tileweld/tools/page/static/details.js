// All that is known of the selected step.

const PIPES = {
  AIV_MTE2: "loads from global memory into the unified buffer",
  AIV_MTE3: "stores to global memory",
  AIV_VEC: "runs vector instructions",
  AIC_MTE2: "loads the Cube's operands from global memory into L1",
  AIC_MTE1: "moves them from L1 to L0A and L0B",
  AIC_MAC: "multiplies them into L0C",
  AIC_FIXPIPE: "stores L0C to global memory",
};

function startDetails() {
  const details = byId("details");
  const section = (id, title, ...children) => html("section", { id }, html("h3", {}, title), children);

  // The steps in a step's branches or body, and in theirs.
  function stepsUnder({ children }) {
    const own = children.flatMap((child) =>
      steps.slice(graphs[child].first, graphs[child].first + graphs[child].count),
    );
    return [...new Set([...own, ...own.flatMap(stepsUnder)])];
  }

  function timeSection(step) {
    const { spent, kind, untimed } = step;
    const title = page.simulated ? "Cycles, by the model and not measured" : "Time against its floor";
    if (!spent) {
      const why = kind === "control" ? "The host does this between kernels." : untimed || "It was not timed.";
      const under = sum(stepsUnder(step), (inner) => inner.spent?.total);
      const more = under > 0 && ` The kernels in it take ${timeText(under)}.`;
      return section("time", page.simulated ? "Cycles" : "Time", remark(why, more));
    }
    const { total, floor, work, traffic, launches, pipes } = spent;
    const others = page.simulated ? Object.entries(pipes) : floor === null ? [] : [["floor", floor]];
    const lines = [[page.simulated ? "in all" : "measured", total], ...others];
    const longest = most(lines, ([, value]) => value);
    const bars = lines.map(([label, value], i) => [label, 0, value / longest, timeText(value), i ? "control" : kind]);
    const words = [`${percent(total / totalTime)} of all the kernels' ${page.simulated ? "cycles" : "time"}`];
    words.push(launches > 1 ? `, over ${whole(launches)} launches. ` : ". ");
    if (!page.simulated && traffic && total) {
      const rate = (amount, text) => `${text(amount)} at ${text(amount / total)}/s`;
      words.push(`It ${work ? `does ${rate(work, flopsText)}, and ` : ""}moves ${rate(traffic, bytesText)}. `);
    }
    if (floor === null && page.roof) words.push("It has no floor, since nothing counts its work.");
    if (!page.simulated && floor) {
      words.push(
        `${work / page.roof[0] > traffic / page.roof[1] ? "Arithmetic" : "Memory's bandwidth"} sets the floor`,
      );
      words.push(floor > total ? "; a kernel can beat that with data in the caches, or with narrower types." : ".");
    }
    if (page.simulated) {
      const explained = others.map(([pipe]) => `${pipe} ${PIPES[pipe]}`).join("; ");
      words.push(`${explained}. The pipes work at once, so a phase takes as long as its busiest, and its launch.`);
    }
    return section("time", title, barsElement(bars), remark(words));
  }

  function bordersSection(step) {
    const groups = new Map();
    for (const [word, borders] of [
      ["after", step.borders],
      ["before", step.later],
    ]) {
      for (const [other, reason] of borders) {
        const key = `${word} ${reason}`;
        if (!groups.has(key)) groups.set(key, { word, reason, others: [] });
        groups.get(key).others.push(steps[other]);
      }
    }
    const item = ({ word, reason, others }) => [
      word === "after" ? "Starts after " : "Ends before ",
      stepLinks(others),
      html("div", { class: "remark" }, reason),
    ];
    const outputs = step.writes.map((number) => tensors[number]).filter((tensor) => tensor.role === "output");
    const ending =
      outputs.length > 0 && remark(`It writes ${step.graph ? "a result of its graph" : "an output of the model"}.`);
    const alone = !groups.size && !ending && remark("It has no neighbour that it could have joined.");
    return section("borders", "Why it ends where it does", listOf([...groups.values()], item), ending, alone);
  }

  function tilesSection({ schedule, tilings, remarks, listings, kind }) {
    const axis = ([size, extent, note]) =>
      html(
        "span",
        { class: `axis ${kind}` },
        html("b", {}, whole(size)),
        ` of ${whole(extent)}`,
        note && ` (${note})`,
        html("u", { style: { width: `${Math.min((100 * size) / (extent || 1), 100)}%` } }),
      );
    const item = ({ title, tiles, facts }) => [
      html(
        "div",
        { class: "tile" },
        html("span", {}, title),
        tiles.length ? tiles.map(axis) : html("span", { class: "axis" }, "whole"),
      ),
      html("div", { class: "remark" }, facts.join(" · ")),
    ];
    if (schedule)
      return section(
        "tiles",
        "Tiles",
        html("p", {}, schedule),
        listOf(tilings, item),
        remarks.map((x) => remark(x)),
      );
    return (
      listings.length > 0 &&
      kind !== "routine" &&
      section("tiles", "Tiles", remark("None were chosen, since it did not run."))
    );
  }

  function tensorsSection(step) {
    const storage = (x) => [shapeText(x), x.layout, x.bytes !== null && bytesText(x.bytes), tensorName(x) !== x.buffer && x.buffer];
    const item = ([verb, tensor]) => [
      html("span", { class: "tag" }, verb),
      html(
        "div",
        {},
        html("code", {}, tensorName(tensor)),
        !tensor.name && tensor.maker && html("span", { class: "remark" }, ` of ${tensor.maker}`),
        html("div", { class: "remark" }, storage(tensor).filter(Boolean).join(" · ")),
      ),
    ];
    const [read, written] = [step.reads, step.writes].map((numbers) => numbers.map((number) => tensors[number]));
    const items = [
      ...read.filter((tensor) => tensor.role !== "weights").map((tensor) => ["reads", tensor]),
      ...written.map((tensor) => ["writes", tensor]),
      ...read.filter((tensor) => tensor.role === "weights").map((tensor) => ["weights", tensor]),
    ];
    return section("layouts", "Tensors and layouts", listOf(items, item, 6));
  }

  function opsSection(step) {
    // What the search has found comes first, where a long list does not hide it.
    const isFound = (op) => state.terms.length > 0 && holdsTerms(wordsOf(op.flat()), state.terms);
    const ops = [...step.ops.filter(isFound), ...step.ops.filter((op) => !isFound(op))];
    if (!ops.length) return section("ops", "Source ops", remark("None: it only moves data."));
    // Exporters name ops by their module's path, and what all the paths start with is said once.
    let folder = ops.length > 1 ? ops[0][1] : "";
    while (!(folder.endsWith("/") && ops.every(([, name]) => name.startsWith(folder))) && folder) {
      folder = folder.slice(0, folder.slice(0, -1).lastIndexOf("/") + 1);
    }
    if (folder.length < 8) folder = "";
    const item = ([op, name, results]) => {
      const others = (parts.get(opKey([op, name, results])) ?? []).filter((other) => other !== step);
      return [
        html("b", {}, isFound([op, name, results]) ? html("mark", {}, op) : op),
        html(
          "div",
          {},
          html(
            "code",
            { title: printable(results.length ? `Gives ${results.join(", ")}` : "") },
            name ? name.slice(folder.length) : results.length > 0 && `→ ${results.join(", ")}`,
          ),
          others.length > 0 && html("div", { class: "remark parts" }, "Its other parts are in ", stepLinks(others)),
        ),
      ];
    };
    return section("ops", "Source ops", folder && remark("All in ", html("code", {}, folder)), listOf(ops, item, 6));
  }

  function draw() {
    const { step } = state;
    if (!step) return fill(details, remark("There is no kernel to show."));
    const { owner, name } = graphs[step.graph];
    const open = (graph) => openGraph(graph, { view: "graph" });
    fill(
      details,
      html(
        "div",
        { class: "bar" },
        html("h2", {}, step.name),
        html("span", { class: "remark" }, swatch(step.kind), KINDS[step.kind]),
      ),
      owner && remark("In ", stepLink(owner), name.slice(owner.name.length)),
      html(
        "div",
        { class: "buttons" },
        step.children.map((child) => button(`Open ${graphs[child].name}`, () => open(graphs[child]))),
      ),
      timeSection(step),
      opsSection(step),
      bordersSection(step),
      tilesSection(step),
      tensorsSection(step),
      step.listings.length > 0 && section("code", "Generated code", listingsElement(step)),
    );
  }

  watchers.push((changed) => (changed.has("step") || changed.has("terms")) && draw());
  draw();
}
