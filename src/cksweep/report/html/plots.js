// Time against size, the rooflines, and how the search went.

const SIZES = {
  flops: { title: "operations (FLOP)", format: (value) => metric(value, "", plain) },
  bytes: { title: "least bytes moved", format: (value) => metric(value, "B", plain) },
};
const seriesOf = (device) => ({ at: device.at, name: device.label });
const wonPrograms = programs.filter((program) => won.some((cell) => cell.row.program === program));

function sizes() {
  if (!won.length) return null;
  const choices = Object.entries(SIZES).map(([name, { title }]) => [name, title]);
  const size = menu("size", "Size", choices, () => charts.forEach((each) => each.draw()));
  const point = (cell) => ({ x: cell.row[size.value], y: cell.median, low: cell.low, high: cell.high, cell });
  function describe(program) {
    const series = devices.map((device) => ({ ...seriesOf(device), points: wonOn(device, program).map(point) }));
    return { title: program, x: SIZES[size.value], y: TIME, series };
  }
  const charts = wonPrograms.map((program) => chart(`sizes-${program}`, () => describe(program)));
  const cards = charts.map((each, at) => figureCard(wonPrograms[at], null, each));
  return [
    h("h2", "Time against size"),
    note(
      "Lower is faster. Where the points lie flat, the launch costs more than the work. Whiskers are 95% intervals.",
    ),
    h("div.controls", size.view),
    h("div.cards.fit", cards),
  ];
}

function rooflineCard(device) {
  const point = (cell) => {
    const { median, low, high } = per(cell.row.flops / 1e9, cell);
    return { x: cell.row.flops / cell.row.bytes, y: median, low, high, cell };
  };
  const series = programs.map((program, at) => ({ at, name: program, points: wonOn(device, program).map(point) }));
  const { roof } = device;
  if (roof) {
    const ridge = roof.gflops / roof.gbps;
    const across = [ridge / 2, ridge * 2, ...series.flatMap((each) => each.points.map((p) => p.x))].filter(Boolean);
    const corners = [least(across) / 1.3, ridge, most(across) * 1.3];
    series.unshift({ line: true, points: corners.map((x) => ({ x, y: Math.min(roof.gflops, x * roof.gbps) })) });
  }
  const axes = {
    x: { title: "FLOP for each byte", format: plain },
    y: { title: "GFLOP/s", format: (v) => WHOLE.format(v) },
  };
  const plot = chart(`roofline-${device.id}`, () => ({ title: device.label, ...axes, series }));
  const [arithmetic, bandwidth] = limits(device).map(([, text]) => text);
  const about = roof ? `Limits: ${arithmetic} and ${bandwidth}. ${roof.doubt}` : "Its limits were not measured.";
  return figureCard(device.label, null, plot, note(about));
}

// What was measured of a device's limits: [name, text, the probe's cell].
function limits({ roof, probes }) {
  if (!roof) return [];
  const bySize = [...probes].sort((a, b) => a.row.bytes - b.row.bytes);
  const peak = [...probes].sort((a, b) => b.row.flops / b.median - a.row.flops / a.median)[0];
  return [
    ["Arithmetic", metric(roof.gflops * 1e9, "FLOP/s"), peak],
    ["Bandwidth", metric(roof.gbps * 1e9, "B/s"), bySize.at(-1)],
    ["Launch", duration(roof.latency_s), bySize[0]],
  ];
}

const rooflines = () =>
  won.length > 0 && [
    h("h2", "Rooflines"),
    note(
      "The line is the device's measured limit: main memory on the slope, plain float32 on the flat. ",
      "Caches and matrix units can lift a problem above it.",
    ),
    h("div.cards.fit", working.map(rooflineCard)),
  ];

// After each trial, the geometric mean over problems of the best time so far, against the search's best.
function progress(device, program) {
  const searches = wonOn(device, program)
    .map(bestSoFar)
    .filter((bests) => bests.at(-1) < Infinity);
  return Array.from({ length: most([0, ...searches.map((bests) => bests.length)]) }, (_, at) => {
    const ratios = searches.map((bests) => (bests[at] ?? bests.at(-1)) / bests.at(-1)).filter(Number.isFinite);
    const y = geomean(ratios);
    return {
      x: at + 1,
      y,
      tip: `${device.label}\nafter ${count(at + 1, "trial")}: ${relation(1 / y)}, over ${count(ratios.length, "problem")}`,
    };
  });
}

// Says why no parameter's share is known.
function whyNoEffects(device, program) {
  const own = cells.filter((cell) => cell.device === device && cell.row.program === program);
  if (!own.some((cell) => cell.trials.length)) return `${device.label} did not run ${program}.`;
  if (!own.some((cell) => cell.median)) return `No trial of ${program} passed on ${device.label}.`;
  if (own.every((cell) => cell.exhausted || !cell.median))
    return "Every configuration was tried, and too few share a value to tell.";
  return `Too few trials repeat a value to tell.${device.recorded ? "" : " A larger budget will show it."}`;
}

function effectBars(device, program) {
  const found = data.effects.find((each) => each.device === device.at && each.program === program)?.found;
  if (!found) return note(whyNoEffects(device, program));
  const named = ({ variant, parameter }) => (variant ? [h("span.name", parameter), ` ${variant}`] : "the variant");
  return found
    .slice(0, 10)
    .map((effect) => shareBar(named(effect), effect.share, device, count(effect.trials, "trial")));
}

function tuning() {
  if (!won.length) return null;
  const bars = h("div");
  const program = menu("tuning-program", "Program", plainOptions(wonPrograms), update);
  const device = menu("tuning-device", "Device", deviceOptions(working), update);
  const curves = chart("progress", () => ({
    title: "Progress",
    x: TRIAL,
    y: { title: "best so far, against the best in the end", format: (value) => `${plain(value)}x` },
    series: working.flatMap((each) => {
      const [about, points] = [seriesOf(each), progress(each, program.value)];
      return [
        { ...about, line: true, points },
        { ...about, points: points.slice(0, 1) },
      ];
    }),
  }));
  const captions = [h("span"), h("span")];
  function update() {
    curves.draw();
    const chosen = working.find(({ id }) => id === device.value);
    put(bars, effectBars(chosen, program.value));
    captions.forEach((caption) => put(caption, program.value));
  }
  update();
  return [
    h("h2", "Tuning"),
    note(
      "A curve that still falls at its end says that a larger budget may pay. Select a result to see its own trials.",
    ),
    h("div.controls", program.view),
    h(
      "div.cards.fit",
      figureCard("Progress", null, curves, note("Geometric mean over the problems of ", captions[0], ".")),
      figureCard(
        "Which parameters mattered",
        device.view,
        bars,
        note(
          "The share of the variance in log time that each explains by itself, among the trials of ",
          captions[1],
          ". Shares overlap, and few trials make them rough.",
        ),
      ),
    ),
  ];
}
