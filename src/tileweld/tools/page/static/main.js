// The header, the tabs, the keys and the address; and the start of it all.

const VIEWS = ["graph", "roofline", "memory", "stages"];
let isRepeating = false; // a key that is held down leaves one entry in the history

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
  dress(scope, { change: () => openGraph(graphs[scope.selectedIndex]) });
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

// Whatever was clicked last, a key goes to the part of the page that has a use for it.
function startKeys() {
  const search = byId("search");
  let isInList = false;
  for (const name of ["pointerdown", "focusin"])
    document.addEventListener(name, ({ target }) => (isInList = byId("kernels").contains(target)), true);
  // A clicked control would keep Enter and the arrows for itself.
  document.addEventListener("click", ({ target, detail }) => detail && target.closest("button")?.blur());
  byId("scope").addEventListener("change", ({ target }) => target.blur());

  function press(event) {
    const { key, target } = event;
    if (target === search) return key === "Escape" ? !byId("list").focus() : keys.list(event);
    const isOwn = key === "Enter" ? target.matches("button") : key.length > 1 && target.matches("select, .code");
    if (isOwn) return false;
    if (key === "/") [search.focus(), search.select()];
    else if (VIEWS[Number(key) - 1]) change({ view: VIEWS[Number(key) - 1] });
    else return (isInList && !event.shiftKey && keys.list(event)) || keys[state.view]?.(event) || keys.list(event);
    return true;
  }

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || byId("reader").open) return;
    isRepeating = event.repeat;
    if (press(event)) event.preventDefault();
    isRepeating = false;
  });
}

// The address is page.html#k3_matmul, or page.html#k3_matmul?memory for another tab. It may name an op or a tensor.
function startAddress(first) {
  let isFollowing = false;
  const address = () => `#${state.step?.name ?? ""}${state.view === "graph" ? "" : `?${state.view}`}`;

  function follow() {
    let [, name, view] = location.hash.match(new RegExp(`^#?(.*?)(?:\\?(${VIEWS.join("|")}))?$`));
    try {
      name = decodeURIComponent(name);
    } catch {} // then it is meant as it stands
    const wanted = wordsOf([name]);
    const fits = (rank) => steps.find((step) => exactness(step, wanted) === rank);
    const step = name ? (fits(0) ?? fits(1) ?? fits(2)) : first;
    const removed = page.removed.find(([, own, results]) => [own, ...results].includes(name));
    const problem = removed ? removedText(removed) : `No kernel, op or tensor is named “${name}”.`;
    isFollowing = true;
    select(step ?? state.step ?? first);
    change({ view: view ?? "graph" });
    isFollowing = false;
    fill(byId("unknown"), name && !step && problem);
  }

  watchers.push((changed) => {
    if (isFollowing || !(changed.has("step") || changed.has("view"))) return;
    fill(byId("unknown"));
    history[isRepeating ? "replaceState" : "pushState"](null, "", address());
  });
  addEventListener("hashchange", follow);
  follow();
}

drawHeader();
startViews();
startList();
startGraph();
startDetails();
startKeys();
dress(byId("theme"), { click: switchTheme });
const slower = (a, b) => (b.graph === 0 && b.spent.total > (a.spent?.total ?? 0) ? b : a);
startAddress(timed.reduce(slower, steps[0]));
