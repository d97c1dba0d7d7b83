// The drawn graph, which page/drawing.py has laid out. Only what is in sight is drawn, and in less detail from afar.

function startGraph() {
  const [WIDTH, HEIGHT, GAP] = [184, 50, 30];
  const [MARGIN, MOST_DETAILED, LEGIBLE, CLOSEST] = [24, 500, 0.3, 2.5];
  const drawing = byId("drawing");
  const view = { x: 0, y: 0, scale: 1 }; // where the graph's origin is on the screen
  let [boxes, wires, boxOf, extent, isDue] = [[], [], new Map(), { width: 0, height: 0 }, false];

  const size = () => drawing.getBoundingClientRect();
  // Models are far deeper than wide, so zooming out stops narrowing the graph once it fits.
  const across = (scale = view.scale) => Math.max(scale, Math.min(LEGIBLE, (size().width - 2 * MARGIN) / extent.width));
  const ruler = document.createElement("canvas").getContext("2d");
  const family = getComputedStyle(drawing).fontFamily;
  const fitted = new Map();

  // SVG cannot cut a text that is too wide. The fonts are those of page.css.
  function label(text, room, attributes) {
    const font = attributes.class === "name" ? "600 12px" : "11px";
    const key = `${font} ${room} ${text}`;
    if (!fitted.has(key)) {
      ruler.font = `${font} ${family}`;
      let shown = shortened(printable(text), 60);
      while (shown.length > 2 && ruler.measureText(shown).width > room) shown = shortened(shown, shown.length - 1);
      fitted.set(key, shown);
    }
    return svg("text", attributes, fitted.get(key));
  }

  function load() {
    boxes = (state.graph?.boxes ?? []).map(([x, y, step, tensor]) => {
      return { x, y, step: steps[step], tensor: tensors[tensor], above: [], below: [] };
    });
    wires = (state.graph?.wires ?? []).map(([source, sink, lane]) => ({
      source: boxes[source],
      sink: boxes[sink],
      lane,
    }));
    for (const { source, sink } of wires) {
      source.below.push(sink);
      sink.above.push(source);
    }
    boxOf = new Map(boxes.map((box) => [box.step, box]));
    const width = Math.max(
      most(boxes, (box) => box.x + WIDTH),
      most(wires, (wire) => wire.lane),
    );
    extent = { width, height: most(boxes, (box) => box.y + HEIGHT) };
    const scale = clamp((size().width - 2 * MARGIN) / width, 0.7, 1);
    Object.assign(view, { scale, x: (size().width - width * scale) / 2, y: MARGIN });
  }

  function wirePath({ source, sink, lane }) {
    // A wire in a lane leaves and arrives off centre, on the lane's side.
    const end = (box) => box.x + WIDTH / 2 + (lane === null ? 0 : Math.sign(lane - box.x) * WIDTH * 0.3);
    const bend = (from, y, to) => `C${from} ${y + GAP * 0.6} ${to} ${y + GAP * 0.3} ${to} ${y + GAP}`;
    const [from, top, to, bottom] = [end(source), source.y + HEIGHT, end(sink), sink.y];
    const way =
      lane === null ? bend(from, top, to) : `${bend(from, top, lane)}V${bottom - GAP}${bend(lane, bottom - GAP, to)}`;
    return `M${from} ${top}${way}m-3.5 -6l3.5 6l3.5 -6`;
  }

  function boxElement({ x, y, step, tensor }) {
    const transform = `translate(${x} ${y})`;
    if (!step) {
      return svg(
        "g",
        { class: "port", transform },
        svg("rect", { width: WIDTH, height: HEIGHT, rx: HEIGHT / 2 }),
        label(tensorName(tensor), WIDTH - 32, { class: "name", x: WIDTH / 2, y: 21 }),
        label(shapeText(tensor), WIDTH - 32, { x: WIDTH / 2, y: 37 }),
      );
    }
    const marks = `${step === state.step ? " selected" : ""}${isDimmed(step) ? " dimmed" : ""}`;
    const time =
      step.spent && (page.simulated ? scaled(step.spent.total, ["", "k", "M", "G"]) : timeText(step.spent.total));
    return svg(
      "g",
      { class: `box ${step.kind}${marks}`, transform, "data-name": step.name },
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 7 }),
      label(step.name, WIDTH - (time ? 72 : 20), { class: "name", x: 10, y: 19 }),
      time && svg("text", { class: "time", x: WIDTH - 9, y: 19 }, time),
      label(step.kinds, WIDTH - 20, { x: 10, y: 35 }),
      time && svg("path", { class: "share", d: `M11 43h${((WIDTH - 22) * step.spent.total) / longestTime}` }),
    );
  }

  // From afar, a box is a bar as long as its kernel's time. Those that would cover each other are drawn once.
  function sketch(inSight) {
    const [width, height] = [Math.max(WIDTH, 3 / across()), Math.max(HEIGHT, 1.5 / view.scale)];
    const shapes = (kindOf, shareOf) => {
      const distinct = new Map();
      for (const { x, y, step } of inSight) {
        const top = Math.round(Math.round(y * view.scale) / view.scale);
        const shape = [
          !step || isDimmed(step) ? "faint" : kindOf(step),
          rectangle(x, top, Math.ceil(width * shareOf(step)), height),
        ];
        distinct.set(shape.join(), shape);
      }
      return solids(
        distinct.values(),
        ([kind]) => kind,
        ([, shape]) => shape,
      );
    };
    const chosen = state.step && boxOf.get(state.step);
    return [
      shapes(
        (step) => `${step.kind} pale`,
        () => 1,
      ),
      shapes(
        (step) => step.kind,
        (step) => (step?.spent ? step.spent.total / longestTime : 0),
      ),
      chosen && svg("path", { class: "ring", d: rectangle(chosen.x, chosen.y, width, height) }),
    ];
  }

  function draw() {
    isDue = false;
    const { x, y, scale } = view;
    const [left, right] = [-x / across(), (size().width - x) / across()];
    const [top, bottom] = [-y / scale, (size().height - y) / scale];
    const meets = (x0, y0, x1, y1) => x1 >= left && x0 <= right && y1 >= top && y0 <= bottom;
    const inSight = boxes.filter((box) => meets(box.x, box.y, box.x + WIDTH, box.y + HEIGHT));
    const passing = wires.filter(({ source, sink, lane }) => {
      const places = [source.x, sink.x, lane ?? sink.x];
      return meets(Math.min(...places), source.y, Math.max(...places) + WIDTH, sink.y);
    });
    const near = passing.filter(({ source, sink }) => state.step && [source.step, sink.step].includes(state.step));
    const isDetailed = scale >= LEGIBLE && inSight.length <= MOST_DETAILED;
    const content = [
      scale * GAP >= 1 && svg("path", { class: "wire", d: passing.map(wirePath).join("") }),
      svg("path", { class: "wire near", d: near.map(wirePath).join("") }),
      isDetailed ? inSight.map(boxElement) : sketch(inSight),
    ];
    fill(drawing, svg("g", { transform: `translate(${x} ${y}) scale(${across()} ${scale})` }, content));
  }

  // Some of the graph always stays in sight.
  function pan(dx, dy) {
    view.x = clamp(view.x + dx, 2 * MARGIN - extent.width * across(), size().width - 2 * MARGIN);
    view.y = clamp(view.y + dy, 2 * MARGIN - extent.height * view.scale, size().height - 2 * MARGIN);
    if (!isDue) requestAnimationFrame(draw);
    isDue = true;
  }

  const fitting = () =>
    clamp(Math.min((size().width - 2 * MARGIN) / extent.width, (size().height - 2 * MARGIN) / extent.height), 1e-6, 1);

  function zoom(factor, x = size().width / 2, y = size().height / 2) {
    const ratio = clamp(view.scale * factor, Math.min(fitting(), LEGIBLE), CLOSEST) / view.scale;
    const widening = across(view.scale * ratio) / across();
    view.scale *= ratio;
    pan((view.x - x) * (widening - 1), (view.y - y) * (ratio - 1));
  }

  function centre(x, y, scale) {
    Object.assign(view, { scale, x: size().width / 2 - x * across(scale), y: size().height / 2 - y * scale });
    pan(0, 0);
  }

  const fit = () => centre(extent.width / 2, extent.height / 2, fitting());

  // Moves only as far as it has to, unless the kernel is out of sight or too small to read.
  function reveal() {
    const box = state.step && boxOf.get(state.step);
    if (!box) return pan(0, 0);
    const { width, height } = size();
    const scale = view.scale < LEGIBLE ? 0.9 : view.scale;
    const [x, y] = [view.x + box.x * scale, view.y + box.y * scale];
    const dx = clamp(x, MARGIN, width - MARGIN - WIDTH * scale) - x;
    const dy = clamp(y, MARGIN, height - MARGIN - HEIGHT * scale) - y;
    if (scale === view.scale && Math.abs(dy) < 2 * HEIGHT) return pan(dx, dy);
    const isNarrow = extent.width * scale < width;
    centre(isNarrow ? extent.width / 2 : box.x + WIDTH / 2, box.y + HEIGHT / 2, scale);
  }

  function find(x, y) {
    const [scaleX, scaleY] = [across(), view.scale];
    const outside = (place, start, length) => Math.max(start - place, place - start - length);
    const distance = (box) =>
      Math.max(
        outside(x - view.x, box.x * scaleX, WIDTH * scaleX),
        outside(y - view.y, box.y * scaleY, HEIGHT * scaleY),
      );
    const box = boxes.find((each) => distance(each) <= 0) ?? boxes.find((each) => distance(each) <= 2);
    return box && (box.step ? stepTip(box.step) : { lines: [tensorName(box.tensor), shapeText(box.tensor)] });
  }

  function neighbour(key) {
    const box = state.step && boxOf.get(state.step);
    if (!box) return boxes.find((other) => other.step);
    const beside = (sign) => boxes.filter((other) => other.y === box.y && Math.sign(other.x - box.x) === sign);
    const choices = { ArrowUp: box.above, ArrowDown: box.below, ArrowLeft: beside(-1), ArrowRight: beside(1) }[key];
    const distance = (other) => 1000 * Math.abs(other.y - box.y) + Math.abs(other.x - box.x);
    return choices.filter((other) => other.step).sort((a, b) => distance(a) - distance(b))[0];
  }

  keys.graph = (event) => {
    const way = { ArrowUp: [0, 80], ArrowDown: [0, -80], ArrowLeft: [80, 0], ArrowRight: [-80, 0] }[event.key];
    const action = { "+": () => zoom(1.4), "=": () => zoom(1.4), "-": () => zoom(1 / 1.4), 0: fit }[event.key];
    if (action) action();
    else if (way && event.shiftKey) pan(...way);
    else if (way) select(neighbour(event.key)?.step);
    return Boolean(way || action);
  };

  function wheel(event) {
    event.preventDefault();
    const unit = event.deltaMode ? 20 : 1;
    if (!event.ctrlKey && !event.metaKey) return pan(-event.deltaX * unit, -event.deltaY * unit);
    zoom(Math.exp(clamp(-event.deltaY * unit, -40, 40) / 100), event.clientX - size().left, event.clientY - size().top);
  }

  // One pointer drags, and two pinch.
  const pointers = new Map();
  let travelled = 0;

  function pointerdown(event) {
    if (event.button) return;
    drawing.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    [travelled, drawing.dataset.dragged] = [0, ""];
  }

  function pointermove(event) {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    const other = [...pointers.values()].find((each) => each !== last);
    const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    pointers.set(event.pointerId, event);
    if ((travelled += apart(event, last)) > 4) drawing.dataset.dragged = "yes";
    if (other)
      zoom(apart(event, other) / (apart(last, other) || 1), other.clientX - size().left, other.clientY - size().top);
    else pan(event.clientX - last.clientX, event.clientY - last.clientY);
  }

  const release = (event) => pointers.delete(event.pointerId);
  dress(drawing, { wheel, pointerdown, pointermove, pointerup: release, pointercancel: release });
  hover(drawing, find);
  dress(byId("zoom-in"), { click: () => zoom(1.4) });
  dress(byId("zoom-out"), { click: () => zoom(1 / 1.4) });
  dress(byId("zoom-fit"), { click: fit });
  fill(byId("legend"), legendOf(steps));

  let [loaded, lastWidth] = [undefined, 0];

  function update(reveals) {
    const { width } = size();
    if (!width) return;
    if (loaded !== state.graph) load();
    else view.x += (width - lastWidth) / 2;
    [loaded, lastWidth] = [state.graph, width];
    if (reveals) reveal();
    draw();
  }

  new ResizeObserver(() => update(true)).observe(drawing);
  watchers.push((changed) => update(!changed.has("matches")));
}

// Above the graph: the run from left to right, each kernel as wide as its time.
function drawStrip(width) {
  const HEIGHT = 20;
  if (!totalTime) return [];
  let end = 0;
  const parts = timed.map((step) => ({ step, start: end, end: (end += (width * step.spent.total) / totalTime) }));
  const shape = ({ start, end }) => rectangle(start, 3, end - start - (end - start > 3 ? 1 : 0), HEIGHT - 6);
  const chosen = parts.find((part) => part.step === state.step);
  const strip = svg(
    "svg",
    { width, height: HEIGHT, role: "img", "aria-label": "Each kernel's share of the time, in the order of the run" },
    solids(parts, ({ step }) => (isDimmed(step) ? "faint" : step.kind), shape),
    chosen && svg("path", { class: "ring", d: rectangle(chosen.start, 1, chosen.end - chosen.start, HEIGHT - 2) }),
  );
  return hover(strip, (x) => stepTip((parts.find((part) => part.end >= x) ?? parts.at(-1)).step));
}
