// The stages of the compile, and what each thread did while this page's model started.

function threadsPlot(width) {
  const ROW = 26;
  const { spans } = page;
  const threads = 1 + most(spans, ([, , , thread]) => thread);
  const across = linearAxis(
    0,
    most(spans, ([, , end]) => end),
    width / 90,
    "time since the start",
    secondsText,
  );
  const ticks = Array.from({ length: threads }, (_, thread) => thread);
  const up = {
    ticks,
    title: "thread",
    text: (thread) => (thread ? thread : "main"),
    share: (thread) => 1 - (thread + 0.5) / threads,
  };
  const { element, x, y } = plot(width, FRAME.top + FRAME.bottom + threads * (ROW + 6), across, up);
  const parts = spans.map(([name, start, end, thread]) => {
    return {
      name,
      seconds: end - start,
      thread,
      left: x(start),
      wide: Math.max(x(end) - x(start) - 1, 0.5),
      top: y(thread) - ROW / 2,
    };
  });
  const kindOf = ({ name, thread }) => (name === "build" ? "faint" : thread ? "reduce" : "matmul");
  const labelled = parts.filter((part) => kindOf(part) !== "faint" && part.wide > 44);
  element.append(
    svg(
      "g",
      { class: "blocks" },
      solids(parts, kindOf, ({ left, top, wide }) => rectangle(left, top, wide, ROW)),
    ),
    svg(
      "g",
      { class: "labels" },
      labelled.map((p) =>
        svg("text", { x: p.left + p.wide / 2, y: p.top + 17 }, shortened(p.name, Math.floor(p.wide / 6.5))),
      ),
    ),
  );
  return hover(element, (left, top) => {
    const part = parts.findLast(
      (p) => left >= p.left && left <= p.left + p.wide + 1 && top >= p.top && top <= p.top + ROW,
    );
    return part && { lines: [part.name, secondsText(part.seconds)] };
  });
}

function drawStages(width) {
  if (!page.stages.length) return remark("No compile is on record.");
  const total = sum(page.stages, ([, seconds]) => seconds);
  let end = 0;
  const bars = page.stages.map(([name, seconds]) => [
    name,
    ((end += seconds) - seconds) / total,
    seconds / total,
    secondsText(seconds),
    "matmul",
  ]);
  return [
    html("h3", {}, `Stages: ${secondsText(total)} in all`),
    page.cached && remark("This build was not compiled just now. These are the times of the compile that made it."),
    barsElement(bars),
    !page.cached && page.spans.length > 0 && [html("h3", {}, "By thread"), threadsPlot(width)],
  ];
}
