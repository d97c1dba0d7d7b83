// Each kernel's rate against what it does for each byte, under the roof that the machine's limits make.

// Points are a step and its two values. The roof is a function with one corner, and its two parts have labels.
function scatter(width, points, across, up, roof) {
  const [acrossAxis, upAxis] = [
    logAxis(
      [...points.map((p) => p.across), ...(roof.corner ? [roof.corner / 2, roof.corner * 2] : [])],
      width / 70,
      ...across,
    ),
    logAxis([...points.map((p) => p.up), roof.top], 8, ...up),
  ];
  const { element, x, y, right } = plot(width, clamp(width * 0.55, 240, 380), acrossAxis, upAxis);
  const slope = roof.corner && roof.top / roof.corner;
  const start = slope ? Math.max(acrossAxis.low, upAxis.low / slope) : acrossAxis.low;
  const [x0, y0, x1, y1] = [x(start), y(slope ? start * slope : roof.top), x(roof.corner || start), y(roof.top)];
  const degrees = (Math.atan2(y1 - y0, x1 - x0) * 180) / Math.PI;

  // Of the dots that would cover each other exactly, the last stands for all.
  const dots = new Map();
  for (const { step, ...point } of points) {
    const radius = Math.round(3 + 5 * Math.sqrt(step.spent.total / longestTime));
    const dot = { step, point, x: Math.round(x(point.across)), y: Math.round(y(point.up)), radius };
    dots.set(step === state.step ? "chosen" : [dot.x, dot.y, isDimmed(step)].join(), dot);
  }
  const disc = ({ x, y, radius: r }) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
  const [all, chosen] = [[...dots.values()], dots.get("chosen")];
  element.append(
    svg("path", { class: "roof", d: `M${x0} ${y0}L${x1} ${y1}H${right}` }),
    svg("text", { class: "end strong", x: right - 6, y: y1 - 7 }, roof.flat),
    svg(
      "text",
      { class: "strong", transform: `translate(${(x0 + x1) / 2} ${(y0 + y1) / 2}) rotate(${degrees})`, y: -7 },
      roof.sloped,
    ),
    svg(
      "g",
      { class: "dots" },
      solids(all, ({ step }) => (isDimmed(step) ? "faint" : step.kind), disc),
    ),
    svg("path", { class: "ring", d: chosen ? disc({ ...chosen, radius: chosen.radius + 3 }) : "" }),
  );
  return hover(element, (left, top) => {
    const distance = (dot) => Math.hypot(dot.x - left, dot.y - top);
    const dot = all.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const [a, b] = [up[1](dot.point.up), across[1](dot.point.across)];
    return distance(dot) < dot.radius + 6 && stepTip(dot.step, `${up[0]}: ${a}`, `${across[0]}: ${b}`);
  });
}

function drawRoofline(width) {
  const moving = timed.filter(({ spent }) => spent.traffic && spent.total);
  if (!page.roof || !moving.length) return remark("There is no roofline, since no kernel has both a time and a floor.");
  const [peak, bandwidth] = page.roof;
  const working = moving.filter(({ spent }) => spent.work);
  const others = moving.filter(({ spent }) => !spent.work);
  const points = working.map((step) => {
    return { step, across: step.spent.work / step.spent.traffic, up: step.spent.work / step.spent.total };
  });
  const roof = { top: peak, corner: peak / bandwidth };
  const legend = (shown) => html("p", { class: "legend" }, legendOf(shown));
  if (page.simulated) {
    const axes = [
      ["vector cycles for each cycle of copying", rounded],
      ["the vector pipe's share of the cycles", percent],
    ];
    return [
      html("h3", {}, "Vector kernels, by the cost model"),
      remark(
        "Nothing here is measured. A kernel takes as long as its busiest pipe, and its launch puts it below the roof.",
      ),
      points.length > 0 &&
        scatter(width, points, ...axes, { ...roof, flat: "bound by the vector pipe", sloped: "bound by copies" }),
      legend(working),
      others.length > 0 && remark(`Not shown: ${counted(others.length, "kernel")} with no vector instructions.`),
    ];
  }
  const giga = (rate) => rounded(rate / 1e9);
  const [flat, sloped] = [`${flopsText(peak)}/s in float32`, `${bytesText(bandwidth)}/s from memory`];
  const rates = others.map((step) => ({ step, across: step.spent.traffic, up: step.spent.traffic / step.spent.total }));
  return [
    points.length > 0 && [
      html("h3", {}, "Kernels with matrix products"),
      scatter(width, points, ["FLOP for each byte", rounded], ["GFLOP/s", giga], { ...roof, flat, sloped }),
    ],
    rates.length > 0 && [
      html("h3", {}, "Kernels that have none, against memory's bandwidth"),
      scatter(width, rates, ["bytes moved", bytesText], ["GB/s", giga], { top: bandwidth, flat: sloped }),
    ],
    legend(moving),
    remark(
      "The roofs were measured on the machine that wrote this page. A larger dot takes more time. ",
      "A kernel can lie above a roof if its data stays in the caches, or if it multiplies narrower types.",
    ),
  ];
}
