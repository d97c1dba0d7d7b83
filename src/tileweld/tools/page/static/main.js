// The header, the tabs and the keys that work everywhere; and the start of it all.

function drawHeader() {
  const kernels = steps.filter((step) => step.kind !== "control").length;
  const floor = sum(timed, (step) => step.spent.floor);
  const arenas = sum(graphs, arenaBytes);
  const figures = [
    ["Kernels", whole(kernels)],
    timed.length > 0 && (page.simulated ? ["Model's cycles", whole(totalTime)] : ["Time", secondsText(totalTime)]),
    floor > 0 && !page.simulated && ["Floor", secondsText(floor)],
    arenas > 0 && [page.simulated ? "Tensors" : "Arena", bytesText(arenas)],
    page.weight_bytes > 0 && ["Weights", bytesText(page.weight_bytes)],
    page.stages.length > 0 && ["Compile", secondsText(sum(page.stages, ([, seconds]) => seconds))],
  ];
  const subtitle = [page.target, ...page.inputs].filter(Boolean).join(" · ");
  document.title = `${printable(page.title)} · tileweld explain`;
  fill(byId("title"), page.title, html("small", {}, `tileweld ${page.version}`));
  fill(dress(byId("subtitle"), { title: printable(subtitle) }), subtitle);
  fill(
    byId("figures"),
    figures.filter(Boolean).map(([name, text]) => html("div", {}, html("dt", {}, name), html("dd", {}, text))),
  );
  const missing = `There are no ${!graphs.length ? "kernels" : page.simulated ? "cycles" : "times"}: `;
  fill(
    byId("notices"),
    [page.untimed && missing + page.untimed.replaceAll("\n", " "), ...page.notices].filter(Boolean).join(" "),
  );
}

function startViews() {
  const views = {
    graph: [byId("strip"), drawStrip],
    roofline: [byId("roofline"), drawRoofline],
    memory: [byId("memory"), drawMemory],
    stages: [byId("stages"), drawStages],
  };
  const scope = byId("scope");

  function draw() {
    for (const name of Object.keys(views)) {
      byId(name).hidden = name !== state.view;
      byId(`tab-${name}`).setAttribute("aria-selected", name === state.view);
    }
    scope.hidden = graphs.length < 2 || !["graph", "memory"].includes(state.view);
    scope.selectedIndex = graphs.indexOf(state.graph);
    const [holder, content] = views[state.view];
    const focused = document.activeElement.id;
    fill(holder, content(holder.clientWidth - 2 * parseFloat(getComputedStyle(holder).paddingLeft), draw));
    if (focused) byId(focused)?.focus({ preventScroll: true });
    byId("tip").hidden = true;
  }

  for (const view of Object.keys(views)) dress(byId(`tab-${view}`), { click: () => change({ view }) });
  fill(
    scope,
    graphs.map((graph) => html("option", {}, graph.name)),
  );
  dress(scope, { change: () => change({ graph: graphs[scope.selectedIndex] }) });
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select") || byId("reader").open)
      return;
    const view = Object.keys(views)[Number(event.key) - 1];
    if (view) change({ view });
    if (event.key !== "/") return;
    event.preventDefault();
    byId("search").focus();
    byId("search").select();
  });
  new ResizeObserver(draw).observe(byId("views"));
  watchers.push(draw);
  draw();
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.style.colorScheme
    ? root.style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.style.colorScheme = isDark ? "light" : "dark";
}

// An address that ends in a kernel's name, as in page.html#k3_matmul, selects it.
const addressed = () => steps.find((step) => `#${step.name}` === location.hash);

drawHeader();
startViews();
startList();
startGraph();
startDetails();
dress(byId("theme"), { click: switchTheme });
addEventListener("hashchange", () => select(addressed()));
const slower = (a, b) => (b.graph === 0 && b.spent.total > (a.spent?.total ?? 0) ? b : a);
select(addressed() ?? timed.reduce(slower, steps[0]));
