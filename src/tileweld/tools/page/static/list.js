// The search, and the sortable list of kernels. Only the rows in sight exist.

function startList() {
  const ROW = 44;
  const [list, rows, search] = ["list", "rows", "search"].map(byId);
  const over = (spent) => (spent.floor === null ? null : Math.max(spent.total - spent.floor, 0));
  const figures = page.simulated
    ? [
        ["Cycles", "By the cost model", (spent) => spent.total],
        ["Vector", "Cycles of the vector pipe", (spent) => spent.work],
        ["Copies", "Cycles of the busier copy pipe", (spent) => spent.traffic],
      ]
    : [
        ["Time", "The median in a run", (spent) => spent.total],
        ["Floor", "The time at this machine's limits", (spent) => spent.floor],
        ["Over", "The time above the floor", over],
      ];
  const columns = [
    { title: "Kernel", hint: "In the order of the run", of: (step) => step.number, direction: 1 },
    ...(timed.length ? figures : []).map(([title, hint, of]) => ({
      title,
      hint,
      of: (step) => step.spent && of(step.spent),
      direction: -1,
    })),
  ];
  const cellText = (value) => (value === null ? "–" : page.simulated ? whole(value) : secondsText(value));
  let [sorting, direction, shown, words] = [columns[0], 1, steps, null];
  let [ranks, isFresh] = [new Map(), false]; // of the matches, and whether Enter has yet to go to the first

  function allWordsOf(step) {
    const names = [...step.reads, ...step.writes].flatMap((number) => [tensorName(tensors[number]), tensors[number].buffer]);
    return wordsOf([step.name, step.kinds, ...step.ops.flat(2), ...names]);
  }

  function find() {
    const terms = wordsOf([search.value]).split(" ").filter(Boolean);
    words ??= steps.map(allWordsOf);
    const found = steps.filter((step) => holdsTerms(words[step.number], terms));
    const name = wordsOf([search.value.trim()]);
    const removed = terms.length ? page.removed.filter((op) => holdsTerms(wordsOf(op.flat()), terms)) : [];
    const isExact = ([, own, results]) => [own, ...results].some((each) => wordsOf([each]) === name);
    removed.sort((a, b) => isExact(b) - isExact(a));
    fill(byId("removed"), removed.length > 0 && listOf(removed, removedText, 1));
    [ranks, isFresh] = [new Map(terms.length ? found.map((step) => [step, exactness(step, name)]) : []), true];
    change({ terms, matches: terms.length ? new Set(found) : null });
  }

  function arrange() {
    const keyed = steps.filter((step) => !isDimmed(step)).map((step) => [sorting.of(step), step]);
    const rank = (step) => ranks.get(step) ?? 0;
    keyed.sort(([a, x], [b, y]) => rank(x) - rank(y) || (a === null) - (b === null) || direction * (a - b));
    shown = keyed.map(([, step]) => step);
    for (const column of columns)
      column.button.dataset.sorted = column !== sorting ? "" : direction > 0 ? "up" : "down";
    fill(byId("found"), state.matches && `${whole(shown.length)} of ${whole(steps.length)}`);
    rows.style.height = `${shown.length * ROW}px`;
    list.scrollTop = 0;
    draw();
  }

  function row(step, position) {
    const attributes = { id: `row-${step.number}`, class: "row", role: "option", "aria-selected": step === state.step };
    return html(
      "div",
      { ...attributes, style: { top: `${position * ROW}px` }, click: () => select(step) },
      html("b", {}, swatch(step.kind), step.name),
      columns.slice(1).map((column) => html("span", {}, cellText(column.of(step)))),
      html("small", {}, step.kinds),
      step.spent && html("u", { class: step.kind, style: { width: `${(100 * step.spent.total) / longestTime}%` } }),
    );
  }

  function draw() {
    const first = Math.max(Math.floor(list.scrollTop / ROW) - 4, 0);
    const inSight = shown.slice(first, first + Math.ceil(list.clientHeight / ROW) + 8);
    fill(
      rows,
      inSight.map((step, i) => row(step, first + i)),
      !shown.length && remark("No kernel matches."),
    );
  }

  function reveal() {
    const top = shown.indexOf(state.step) * ROW;
    const nearest = clamp(list.scrollTop, top + ROW - list.clientHeight, top);
    const isFar = Math.abs(nearest - list.scrollTop) > 2 * ROW;
    if (top >= 0) list.scrollTop = isFar ? top - ROW * Math.floor(list.clientHeight / ROW / 2) : nearest;
    list.setAttribute("aria-activedescendant", `row-${state.step.number}`);
    draw();
  }

  function move(event) {
    const at = isFresh && state.matches && event.key === "Enter" ? -1 : shown.indexOf(state.step);
    const screenful = Math.floor(list.clientHeight / ROW);
    const places = { ArrowDown: at + 1, ArrowUp: at - 1, PageDown: at + screenful, PageUp: at - screenful };
    if (event.target !== search) Object.assign(places, { Home: 0, End: Infinity });
    if (state.matches) places.Enter = (event.shiftKey ? Math.max(at, 0) - 1 + shown.length : at + 1) % shown.length;
    if (!(event.key in places)) return false;
    isFresh = false;
    select(shown[clamp(places[event.key], 0, shown.length - 1)]);
    return true;
  }

  for (const column of columns) {
    const sort = () => {
      [sorting, direction] = [column, column === sorting ? -direction : column.direction];
      arrange();
    };
    column.button = button(column.title, sort, { title: column.hint });
  }
  fill(
    byId("columns"),
    columns.map((column) => column.button),
  );
  byId("kernels").classList.toggle("untimed", !timed.length);
  keys.list = move;
  dress(search, { input: find });
  dress(list, { scroll: draw });
  new ResizeObserver(draw).observe(list);
  watchers.push((changed) => (changed.has("matches") ? arrange() : changed.has("step") && reveal()));
  arrange();
}
