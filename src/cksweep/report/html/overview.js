// The first screen: the answer, and then the ranking and the heat map against the chosen baseline.

const BESIDE = 6; // more devices than this need the page's width for the heat map
const working = devices.filter((device) => rows.some((row) => row.cells[device.at]?.median));
const fastest = (row) => least(row.cells.map((cell) => (cell?.likeness == null ? Infinity : cell.median)));

// What the overview is drawn from: the ranking that ranking.py made, the baseline, and the device whose
// problems in common with the baseline come first.
function standings() {
  const alikeOnly = Boolean(address.get("alike") && data.alikeRanking);
  const { answer, order, matches } = alikeOnly ? data.alikeRanking : data.ranking;
  const ordered = order.map((at) => devices[at]);
  const baseline = working.find((device) => device.id === address.get("baseline")) ?? devices[data.ranking.order[0]];
  const matchOf = (device) => matches[device.at][baseline.at];
  const others = ordered.filter((device) => device !== baseline && matchOf(device));
  const rival = others.find((device) => device.id === address.get("rival")) ?? others[0];

  // How many times as fast as the baseline, between the extremes that the two intervals allow.
  function speed(row, device) {
    const [cell, base] = [row.cells[device.at], row.cells[baseline.at]];
    if (cell?.likeness == null || base?.likeness == null) return null;
    const unlike = cell.likeness !== base.likeness;
    if (unlike && alikeOnly) return null;
    return { median: base.median / cell.median, low: base.low / cell.high, high: base.high / cell.low, unlike };
  }

  const distances = won.map(({ row, device }) => Math.abs(Math.log(speed(row, device)?.median ?? 1)));
  return { answer, ordered, baseline, rival, matchOf, speed, range: most([Math.log(4), ...distances]) };
}

function answerView([first, ...others]) {
  const details = ({ section }) => section !== "Overview" && [" ", sectionLink(section, `${section} →`)];
  const item = (finding) => h("li", h("b", `${finding.claim}.`), " ", h("span", finding.basis), details(finding));
  return [h("h1", first.claim), note(first.basis, details(first)), h("ul.findings", others.map(item))];
}

function rankingItem(device, { baseline, matchOf }, top, showRows) {
  const match = matchOf(device);
  const item = (...about) => h("li", deviceName(device), about);
  if (!match) return item(small(wonOn(device).length ? "No problem to compare with the baseline" : "No result"));
  const track = bar(match.median / top, colour(device.at));
  const scored = (score, ...more) => item(h("div.line", track, h("span.score", score)), more);
  if (device === baseline) return scored(small("baseline"));
  const isClear = match.low > 1 || match.high < 1;
  return scored(
    relation(match.median),
    small(
      `${span(match)}${isClear ? "" : ", too close to call"}. `,
      link(() => showRows(device), `Over ${count(match.problems, "problem")}`),
      `, faster on ${match.wins}`,
      match.unlike > 0 && `; ${match.unlike} not measured alike`,
      match.unsteady > 0 && `; ${match.unsteady} noisy or drifting`,
    ),
  );
}

function rankingView(now, showRows) {
  const top = most(devices.map((device) => now.matchOf(device)?.median ?? 0));
  function list(isRecorded) {
    const own = now.ordered.filter((device) => device.recorded === isRecorded);
    const items = own.map((device) => rankingItem(device, now, top, showRows));
    return items.length > 0 && h("ol.ranking", items);
  }
  const [live, recorded] = [list(false), list(true)];
  return [live, recorded && [h("h4", "Recorded runs"), small("Earlier results, kept for comparison."), recorded]];
}

const SIGNS = {
  "≈": "its 95% interval overlaps the baseline's",
  "≠": "its kernels, seed, method or budget differ from the baseline's",
  "*": "other arithmetic, tolerance or clock, or throttled",
  "?": "timed on a busy machine, noisy or drifting, or overflow or underflow",
};
const GROUNDS = {
  apart: "nothing to compare with in the baseline",
  none: "no result, with the reason",
  absent: "not run on this device",
};

// How a result is shown in a heat map: {ground, signs, ratio}.
function lookOf(cell, ratio) {
  if (!cell?.median) return { ground: cell ? "none" : "absent", signs: [] };
  const shows = {
    "≈": ratio && ratio.low <= 1 && ratio.high >= 1,
    "≠": ratio?.unlike,
    "*": cell.special,
    "?": cell.doubts.length,
  };
  return { ground: "", signs: Object.keys(SIGNS).filter((sign) => shows[sign]), ratio };
}

// Explains those of the signs and grounds that these looks have.
function heatKey(looks, ...first) {
  const used = new Set(looks.flatMap(({ ground, signs }) => [ground, ...signs]));
  const entries = (meanings, sample) =>
    Object.entries(meanings).map(([name, meaning]) => used.has(name) && h("span", sample(name), meaning));
  const sample = (ground) => h(`i.tile.${ground}`, { absent: "–", none: "…" }[ground]);
  return h(
    "div.legend.signs",
    first,
    entries(SIGNS, (sign) => h("b", sign)),
    entries(GROUNDS, sample),
  );
}

const tint = (hue, heat) => `--hue:var(--${hue});--heat:${heat.toFixed(3)}`;
const emptyTile = (cell) =>
  cell
    ? h("button.tile.none", opens(cell), h(cell.status === "failed" ? "span.bad" : "span", words(cell.status)))
    : h("div.tile.absent", "–");

function heatLook(row, device, { baseline, speed }) {
  const ratio = device === baseline ? null : speed(row, device);
  const look = lookOf(row.cells[device.at], ratio);
  return look.ground || ratio || device === baseline ? look : { ...look, ground: "apart" };
}

function heatTile(row, device, now) {
  const cell = row.cells[device.at];
  if (!cell?.median) return emptyTile(cell);
  const { ground, signs, ratio } = heatLook(row, device, now);
  let style = null;
  if (working.length === 1) style = tint("fast", Math.min(1, cell.share ?? 0));
  else if (ratio && !signs.includes("≈"))
    style = tint(ratio.median < 1 ? "slow" : "fast", 0.12 + (0.88 * Math.abs(Math.log(ratio.median))) / now.range);
  const against = ratio ? `\nAgainst the baseline: ${relation(ratio.median)} (${span(ratio)})` : "";
  const isBest = working.length > 1 && cell.median === fastest(row);
  return h(
    ["button.tile", ground, isBest && "best"].filter(Boolean).join("."),
    { style, onclick: () => openCell(cell), ...tipped(() => `${cellTip(cell)}${against}\n${cell.variant}`) },
    [ratio ? relation(ratio.median) : duration(cell.median), signs.join("")].join(" "),
    small(ratio ? duration(cell.median) : rate(cell)),
  );
}

const swatch = (style, meaning) => h("span", h("i.tile", { style }), meaning);

function colourKey() {
  if (working.length === 1) return working[0].roof && swatch(tint("fast", 1), "nearer the device's limit");
  return [
    swatch(tint("slow", 0.8), "slower"),
    swatch(null, "same speed"),
    swatch(tint("fast", 0.8), "faster"),
    h("span", h("b", "bold"), "the row's fastest"),
  ];
}

function measuredOn() {
  const days = devices.flatMap((device) => (device.recorded || !device.dates ? [] : device.dates.split(" to "))).sort();
  return days.length > 0 && `Measured ${distinct([days[0], days.at(-1)]).join(" to ")}. `;
}

function overview() {
  let now = standings();
  const [answer, ranking, key] = [h("div.answer"), h("div"), h("div")];
  const latencies = modelRows.length > 0 && latencyCard();
  const isShared = (row) => Boolean(now.rival && now.speed(row, now.rival));
  function groups(found) {
    const speeds = found.filter(isShared).map((row) => now.speed(row, now.rival).median);
    if (!speeds.length) return null;
    const words = relation(geomean(speeds));
    const over = speeds.length > 1 ? `these ${speeds.length} problems` : "this problem";
    const claim = `${now.rival.label} is ${words} ${words === "as fast" ? "as" : "than"} ${now.baseline.label} over ${over}`;
    return (row) => (isShared(row) ? claim : "Other problems");
  }
  const heatColumn = (device) => ({
    head: device.label,
    device,
    showHead: () => [deviceName(device, false), device === now.baseline && working.length > 1 && small("baseline")],
    descending: true,
    value: (row) => (device === now.baseline ? row.cells[device.at]?.median : now.speed(row, device)?.median),
    show: (row) => heatTile(row, device, now),
    fields: (row) => ({
      [`${device.label} median_s`]: row.cells[device.at]?.median,
      [`${device.label} status`]: row.cells[device.at]?.status,
      [`${device.label} speed`]: now.speed(row, device)?.median,
    }),
  });
  const heat = table({
    id: "heat",
    title: working.length > 1 ? "Speed against the baseline" : "Median time",
    kind: "heat",
    noun: "problem",
    items: () => [...rows.filter(isShared), ...rows.filter((row) => !isShared(row))],
    groups,
    menus: { Program: programMenu(rows, (row) => row) },
    columns: [
      { head: "Problem", value: rowText, show: rowName },
      ...data.ranking.order.map((at) => heatColumn(devices[at])),
    ],
    above: key,
    below: note(measuredOn(), "Select any result for its interval, its trials and the commands that reproduce it."),
  });

  function drawAround() {
    put(answer, answerView(now.answer), latencies);
    put(ranking, rankingView(now, showRows));
    const looks = rows.flatMap((row) => devices.map((device) => heatLook(row, device, now)));
    put(key, heatKey(looks, colourKey()));
  }

  function update() {
    now = standings();
    drawAround();
    heat.draw();
  }

  function showRows(device) {
    address.set("rival", device.id);
    heat.reset();
    update();
    heat.card.querySelector(".group").scrollIntoView({ block: "nearest" });
  }

  function leaveOut({ target }) {
    address.set("alike", target.checked ? "1" : "");
    update();
  }

  drawAround();
  if (working.length < 2) return [answer, rows.length > 0 && heat.card];
  const baseline = menu("baseline", "Baseline", deviceOptions(working), update, devices[data.ranking.order[0]].id);
  const alike = h("input", {
    type: "checkbox",
    id: "alike",
    checked: Boolean(address.get("alike")),
    onchange: leaveOut,
  });
  const rankingCard = figureCard(
    "Ranking",
    null,
    h("div.controls", baseline.view, data.alikeRanking && h("label", alike, "Leave out results that differ (≠)")),
    ranking,
    note(
      "Each figure is the geometric mean over all the problems that the device shares with the baseline, with its 95% interval.",
    ),
  );
  return [answer, h(devices.length <= BESIDE ? "div.beside" : "div.stack.wide", rankingCard, heat.card)];
}
