// Scatter and line charts in SVG, drawn at the width that they are given.

const MARGIN = { left: 66, right: 14, top: 22, bottom: 36 };
const REACH = 24; // pixels within which the pointer picks a point
const plain = (value) => String(+value.toPrecision(3));
const exponential = (value) => value.toExponential().replace(/(\.\d)\d+/, "$1");

// An axis is {title, format, linear}: logarithmic, or linear over whole numbers.
function scale(axis, values, from, to, room) {
  const warp = axis.linear ? (value) => value : Math.log10;
  let [low, high] = [warp(least(values)), warp(most(values))];
  const pad = Math.max(0.05 * (high - low), axis.linear ? 0.5 : (0.35 - (high - low)) / 2);
  [low, high] = [low - pad, high + pad];
  const fit = Math.max(2, Math.floor(Math.abs(to - from) / room));
  const range = (first, last) => Array.from({ length: last - first + 1 }, (_, at) => first + at);
  let ticks;
  if (axis.linear) {
    const step = range(0, 9)
      .flatMap((e) => [1, 2, 5].map((m) => m * 10 ** e))
      .find((n) => (high - low) / n <= fit);
    ticks = range(Math.ceil(low / step), Math.floor(high / step)).map((n) => n * step);
  } else {
    const decades = range(Math.floor(low), Math.ceil(high));
    const within = (steps, every = 1) =>
      decades
        .filter((e) => e % every === 0)
        .flatMap((e) => steps.map((m) => m * 10 ** e))
        .filter((value) => warp(value) >= low && warp(value) <= high);
    const sets = [[1, 1.5, 2, 3, 4, 5, 7], [1, 2, 5], [1, 3], [1]].map((steps) => within(steps));
    ticks = sets.find((set) => set.length <= fit) ?? within([1], Math.ceil((high - low) / fit));
  }
  const place = (value) => Math.round(10 * (from + ((warp(value) - low) / (high - low)) * (to - from))) / 10;
  return Object.assign(place, { ticks });
}

// A series is {at, name, points, line}, where `at` picks its colour and shape, and a `line` has no marks.
// A point is {x, y, low, high, cell, tip}; one with a cell opens it.
function drawChart(width, height, { x: xAxis, y: yAxis, series, title }) {
  series = series.map((each) => ({ ...each, points: each.points.filter((p) => p.x > 0 && p.y > 0 && p.y < Infinity) }));
  const points = series.flatMap((each) => each.points);
  if (!points.length) return note("Nothing to draw.");
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const across = points.map((p) => p.x);
  const x = scale(xAxis, across, MARGIN.left, right, 62);
  const bounds = points.flatMap((p) => [p.y, p.low, p.high]).filter((value) => value > 0 && value < Infinity);
  const y = scale(yAxis, bounds, bottom, MARGIN.top, 30);
  const label = (x, y, anchor, text) => s("text", { x, y, "text-anchor": anchor }, text);
  const rules = [
    ...x.ticks.map((tick) => `M${x(tick)} ${MARGIN.top}V${bottom}`),
    ...y.ticks.map((tick) => `M${MARGIN.left} ${y(tick)}H${right}`),
    `M${MARGIN.left} ${bottom}H${right}`,
  ];

  function drawSeries({ at, points: own, line }) {
    const stroke = (d, thickness) =>
      s("path", { d, style: `fill:none;stroke:${at == null ? "var(--soft)" : colour(at)};stroke-width:${thickness}` });
    if (line) return own.length > 0 && stroke(`M${own.map((p) => `${x(p.x)} ${y(p.y)}`).join("L")}`, 2);
    const whiskers = own
      .filter((p) => p.low > 0 && p.high < Infinity)
      .map((p) => `M${x(p.x)} ${y(p.low)}V${y(p.high)}`);
    const places = own.map((p) => [x(p.x), y(p.y)]);
    return [stroke(whiskers.join(""), 1), marks(at, places, points.length > 200 ? 0.55 : 0.85)];
  }

  function nearest(event) {
    const box = event.currentTarget.getBoundingClientRect();
    let [found, best] = [null, REACH];
    for (const p of points) {
      const distance = Math.hypot(x(p.x) + box.left - event.clientX, y(p.y) + box.top - event.clientY);
      if (distance < best && (p.cell || p.tip)) [found, best] = [p, distance];
    }
    return found;
  }

  const events = {
    onpointermove(event) {
      const p = nearest(event);
      event.currentTarget.style.cursor = p?.cell ? "pointer" : "";
      showTip(event, p && (p.tip ?? cellTip(p.cell)));
    },
    onpointerleave: (event) => showTip(event, ""),
    onclick(event) {
      const cell = nearest(event)?.cell;
      if (cell) openCell(cell);
    },
  };
  return s(
    "svg",
    {
      viewBox: `0 0 ${width} ${height}`,
      role: "img",
      "aria-label": `${title}: ${yAxis.title} against ${xAxis.title}`,
      ...events,
    },
    s("path", { class: "rule", d: rules.join("") }),
    x.ticks.map((tick) => label(x(tick), bottom + 15, "middle", xAxis.format(tick))),
    y.ticks.map((tick) => label(MARGIN.left - 6, y(tick) + 4, "end", yAxis.format(tick))),
    label((MARGIN.left + right) / 2, height - 3, "middle", xAxis.title),
    label(0, 11, "start", yAxis.title),
    series.map(drawSeries),
  );
}

const resizing = new ResizeObserver((entries) => entries.forEach(({ target }) => target.resized()));

// A chart below its legend, whose entries hide and show the series of that name.
// `describe` gives what drawChart takes. It is asked again on each `draw()`.
function chart(id, describe) {
  const [legend, box] = [h("div.legend"), h("div.chart")];
  const setting = `${id}-hidden`;
  const hidden = new Set(address.get(setting).split("\n").filter(Boolean));

  function toggle(event, name) {
    if (!hidden.delete(name)) hidden.add(name);
    event.currentTarget.setAttribute("aria-pressed", !hidden.has(name));
    address.set(setting, [...hidden].join("\n"));
    box.resized();
  }

  const entry = ({ at, name }) =>
    h("button", { "aria-pressed": String(!hidden.has(name)), onclick: (event) => toggle(event, name) }, key(at), name);
  let described;
  box.resized = () => {
    const series = described.series.filter(({ name }) => !hidden.has(name));
    const [width, height] = paper.printing
      ? [box.closest(".cards") ? 340 : 700, 230]
      : [box.clientWidth, box.clientHeight];
    if (width) put(box, drawChart(width, height, { ...described, series }));
  };

  function draw() {
    described = describe();
    put(legend, described.series.filter(({ name, line, points }) => name && !line && points.length).map(entry));
    box.resized();
  }

  draw();
  resizing.observe(box);
  paper.redraws.push(box.resized);
  return Object.assign(h("div", legend, box), { draw });
}

// One line of a bar chart of shares.
const shareBar = (name, share, device, remark) =>
  h("div.effect", h("range", name), bar(share, colour(device.at)), small(`${percent(share)}, ${remark}`));

const TIME = { title: "median time", format: (value) => duration(value, plain) };
