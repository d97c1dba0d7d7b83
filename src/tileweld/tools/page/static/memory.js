// The memory plan: each buffer as a block, from the kernel that writes it to its last reader, at its offset.

const arenaBytes = (graph) => sum(graph.arenas, (arena) => arena.bytes);

// A graph's arenas are drawn one above another.
function blocksOf(graph) {
  let base = 0;
  return graph.arenas.flatMap((arena) => {
    base += arena.bytes;
    return arena.blocks.map(([tensor, offset, bytes, first, last]) => {
      return { tensor: tensors[tensor], offset, bottom: base - arena.bytes + offset, bytes, first, last };
    });
  });
}

// The bytes that are in use during each of a graph's steps.
function liveBytes(graph, blocks) {
  const changes = new Array(graph.count + 1).fill(0);
  for (const { first, last, bytes } of blocks) {
    changes[first - graph.first] += bytes;
    changes[last + 1 - graph.first] -= bytes;
  }
  let live = 0;
  return changes.slice(0, -1).map((bytes) => (live += bytes));
}

let memoryZoom = 1;

function drawMemory(width, redraw) {
  const { graph } = state;
  keys.memory = null;
  if (!graph?.arenas.length) return remark("This graph needs no memory between its kernels.");
  const blocks = blocksOf(graph);
  const live = liveBytes(graph, blocks);
  const peak = most(live, (bytes) => bytes);
  const peakStep = steps[graph.first + live.indexOf(peak)];

  // A zoomed plot follows the selected kernel.
  const chosen = state.step && graphs[state.step.graph] === graph ? state.step.number : null;
  const count = clamp(Math.ceil(graph.count / memoryZoom), Math.min(8, graph.count), graph.count);
  const low = clamp((chosen ?? 0) - (count >> 1), graph.first, graph.first + graph.count - count);
  const high = low + count;
  const across = linearAxis(low - 0.5, high - 0.5, width / 70, "kernels, in the order of the run", (n) => `k${n}`, 1);
  const up = (top, ticks, title) => linearAxis(0, 1.06 * (top || 1), ticks, title, bytesText, 1);
  const column = ({ x, bottom }) =>
    svg("path", {
      class: "cursor",
      d: chosen === null ? "" : rectangle(x(chosen - 0.5), FRAME.top, Math.max(x(1) - x(0), 2), bottom - FRAME.top),
    });

  const map = plot(width, clamp(width * 0.6, 260, 400), across, up(arenaBytes(graph), 7, "offset"));
  const shown = blocks
    .filter(({ first, last }) => last >= low && first < high)
    .map((block) => {
      const [left, right] = [map.x(Math.max(block.first, low) - 0.5), map.x(Math.min(block.last + 1, high) - 0.5)];
      const tall = map.y(0) - map.y(block.bytes);
      const [wide, thick] = [Math.max(right - left - 1, 0.75), Math.max(tall - 1, 1.5)];
      return { ...block, left, wide, top: map.y(block.bottom) - thick, thick };
    });
  const shape = ({ left, top, wide, thick }) => rectangle(left, top, wide, thick);
  const own = new Set(
    chosen === null ? [] : [...state.step.reads, ...state.step.writes].map((number) => tensors[number]),
  );
  const kindOf = ({ tensor, first }) => (isDimmed(steps[first]) ? "faint" : tensor ? steps[first].kind : "workspace");
  const labelled = shown.filter(({ tensor, wide, thick }) => tensor && wide > 40 && thick > 14);
  const label = ({ tensor, wide }) => {
    const [name, room] = [printable(tensorName(tensor)), Math.floor((wide - 8) / 6.5)];
    return name.length > room ? `…${name.slice(1 - room)}` : name; // paths differ at their ends
  };
  map.element.append(
    column(map),
    svg("g", { class: "blocks" }, solids(shown, kindOf, shape)),
    svg(
      "g",
      { class: "labels" },
      labelled.map((b) => svg("text", { x: b.left + b.wide / 2, y: b.top + b.thick / 2 + 4 }, label(b))),
    ),
    svg("path", {
      class: "ring",
      d: shown
        .filter(({ tensor }) => own.has(tensor))
        .map(shape)
        .join(""),
    }),
  );
  hover(map.element, (x, y) => {
    const block = shown.find(
      (b) => x >= b.left - 1 && x <= b.left + b.wide + 1 && y >= b.top - 1 && y <= b.top + b.thick + 1,
    );
    if (!block) return null;
    const { tensor, first, last, bytes, offset } = block;
    const what = tensor ? [tensorName(tensor), shapeText(tensor)] : ["workspace and scratch"];
    const life = first === last ? `in ${steps[first].name}` : `from ${steps[first].name} to ${steps[last].name}`;
    return { step: steps[first], lines: [...what, `${bytesText(bytes)} at offset ${whole(offset)}`, life] };
  });

  const curve = plot(width, 160, across, up(peak, 3, "in use"));
  const stairs = live
    .slice(low - graph.first, high - graph.first)
    .map((bytes, i) => `V${curve.y(bytes)}H${curve.x(low + i + 0.5)}`);
  curve.element.append(
    column(curve),
    svg("path", { class: "area", d: `M${FRAME.left} ${curve.bottom}${stairs.join("")}V${curve.bottom}` }),
  );
  hover(curve.element, (x) => {
    const number = low + Math.floor((x - FRAME.left) / (curve.x(1) - curve.x(0)));
    return number >= low && number < high && stepTip(steps[number], `${bytesText(live[number - graph.first])} in use`);
  });

  const zoom = (factor) => () => {
    memoryZoom = clamp(memoryZoom * factor, 1, Math.max(graph.count / 8, 1));
    redraw();
  };
  keys.memory = ({ key }) => {
    const factor = { "+": 3, "=": 3, "-": 1 / 3, 0: 0 }[key];
    if (factor !== undefined) zoom(factor)();
    return factor !== undefined;
  };
  const alive = blocks.filter(({ first, last }) => first <= peakStep.number && peakStep.number <= last);
  const aliveItem = ({ tensor, bytes, first, last }) => [
    html("b", {}, bytesText(bytes)),
    html("code", {}, tensor ? tensorName(tensor) : "workspace and scratch"),
    html("span", { class: "remark" }, stepLink(steps[first]), last > first && [" to ", stepLink(steps[last])]),
  ];
  const unknown = blocks.filter(({ tensor }) => tensor?.bytes === null).length;
  const arenas = page.simulated
    ? "Tensors would fit in"
    : graph.arenas.length > 1
      ? `The ${graph.arenas.length} arenas take`
      : "The arena takes";
  const hasWorkspace = blocks.some(({ tensor }) => !tensor);
  return [
    html(
      "div",
      { class: "bar" },
      html(
        "p",
        { id: "peak" },
        `${arenas} `,
        html("b", {}, bytesText(arenaBytes(graph))),
        ". The peak in use is ",
        html("b", {}, bytesText(peak)),
        ", at ",
        stepLink(peakStep),
        ".",
      ),
      html(
        "div",
        { class: "buttons" },
        button("+", zoom(3), { id: "memory-in", title: "Zoom in (+)" }),
        button("−", zoom(1 / 3), { id: "memory-out", title: "Zoom out (-)" }),
      ),
    ),
    map.element,
    html(
      "p",
      { class: "legend" },
      legendOf(blocks.filter((b) => b.tensor).map((b) => steps[b.first])),
      hasWorkspace && html("span", {}, swatch("workspace"), "workspace and scratch"),
    ),
    curve.element,
    html(
      "section",
      { id: "alive" },
      html("h3", {}, "Alive at the peak"),
      listOf(
        alive.sort((a, b) => b.bytes - a.bytes),
        aliveItem,
      ),
    ),
    remark(
      "A block has the colour of the kernel that writes it. Inputs, outputs, weights and the results of branches and loops lie elsewhere.",
    ),
    graph.arenas.length > 1 && remark("A size that depends on data starts a new arena, which is drawn above the last."),
    unknown > 0 && remark(`The sizes of ${counted(unknown, "buffer")} depend on data, are not known, and count as 0.`),
    page.simulated &&
      remark("An export leaves global memory to the host, so these offsets are only one way to share it."),
  ];
}
