// A table that sorts by any column, filters by menus and words, and draws only a page of a long list.

const PAGE = 30;
const DENSE = 10; // with more devices, a heat map drops its tiles' second line to fit a laptop
const ON_A_PHONE = 5; // with more, each tile names its device
const ON_PAPER = 6; // with more, a printed table comes in several parts
const IN_ORDER = new Intl.Collator("en", { numeric: true });

// Marks a table that is wider than its card, which then scrolls and says so.
const overflowing = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const box = target.closest(".scroll");
    requestAnimationFrame(() => box?.classList.toggle("over", box.firstChild.offsetWidth > box.clientWidth + 1));
  }
});

// The words of an element, as a reader sees them.
const wordsOf = (node) => (node instanceof Text ? node.data : [...node.childNodes].map(wordsOf).join(" "));

// A column is {head, value(item), show(item), fields(item), kind, descending, device}. `value` sorts, and
// nothing sorts last. `fields` gives its CSV columns. A `device` column is one of many alike.
// `menus` maps a label to {options, of(item)}. `items` may be a function.
// `groups(items)` gives, for the matching items, a function that heads runs of rows.
// Gives {card, draw, reset}. `reset` shows every row again, in its first order.
function table({ id, title, columns, items, menus = {}, controls, above, below, groups, ...options }) {
  const { kind = "list", noun = "row", page = PAGE, isChart = kind === "heat" } = options;
  const [box, more, tally] = [h("div.scroll"), h("div.more"), h("span.tally")];
  const many = columns.filter((column) => column.device);
  const keyOf = (column) => column.device?.id ?? slug(column.head);
  const cellsOf = (part, item) =>
    part.map(({ kind, head, value, show = value }) => h("td", { class: kind, "data-label": head }, show(item)));
  let [shown, searched] = [page, new Map()];

  const chosen = Object.entries(menus)
    .filter(([, { options }]) => options.length > 1)
    .map(([label, { options, of }]) => [menu(`${id}-${slug(label)}`, label, [ALL, ...options], list), of]);
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": `Filter ${noun}s`,
    value: address.get(`${id}-filter`),
    oninput: () => change("filter", filter.value),
  });

  function change(name, value) {
    address.set(`${id}-${name}`, value);
    list();
  }

  // The column that the address sorts by, and 1 or -1.
  function sorting() {
    const [, minus, name] = address.get(`${id}-sort`).match(/^(-?)([^]*)$/);
    return [columns.find((column) => name && keyOf(column) === name), minus ? -1 : 1];
  }

  function sortBy(column) {
    const [by, sign] = sorting();
    const isDescending = by === column ? sign > 0 : column.descending;
    change("sort", (isDescending ? "-" : "") + keyOf(column));
    box.querySelector("[aria-sort] button").focus({ preventScroll: true });
  }

  function textOf(item) {
    if (!searched.has(item)) searched.set(item, cellsOf(columns, item).map(wordsOf).join(" ").toLowerCase());
    return searched.get(item);
  }

  function matching(all) {
    const wanted = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = all
      .filter((item) => chosen.every(([{ value }, of]) => !value || of(item) === value))
      .filter((item) => wanted.every((word) => textOf(item).includes(word)));
    const [by, sign] = sorting();
    function compare(one, other) {
      const [a, b] = [by.value(one), by.value(other)];
      if (a == null || b == null) return (a == null) - (b == null);
      return sign * (typeof a === "string" ? IN_ORDER.compare(a, b) : a - b);
    }
    return by ? found.sort(compare) : found;
  }

  function grid(part, lines, group) {
    const [by, sign] = sorting();
    const head = (column) =>
      h(
        "th",
        { class: column.kind, scope: "col", "aria-sort": column === by && (sign > 0 ? "ascending" : "descending") },
        // Chromium repeats no button on the later pages of a printed table.
        h(paper.printing ? "div" : "button", { onclick: () => sortBy(column) }, column.showHead?.() ?? column.head),
      );
    const heading = (item) => (by ? "" : (group?.(item) ?? ""));
    const line = (item, at) => [
      heading(item) !== (at ? heading(lines[at - 1]) : "") &&
        h("tr.group", h("th", { colspan: part.length }, heading(item))),
      h("tr", cellsOf(part, item)),
    ];
    const width = part.filter((column) => column.device).length;
    const classes = [kind, width > DENSE && "dense", width > ON_A_PHONE && "named"].filter(Boolean).join(" ");
    const body = h("tbody", lines.map(line));
    return h("table", { class: classes, style: `--devices:${width}` }, h("thead", h("tr", part.map(head))), body);
  }

  // The columns of each table that is drawn: all of them, unless paper is too narrow.
  function parts() {
    if (!paper.printing || many.length <= ON_PAPER) return [columns];
    const number = Math.ceil(many.length / ON_PAPER);
    const partOf = (column) => Math.floor((many.indexOf(column) * number) / many.length);
    return Array.from({ length: number }, (_, at) =>
      columns.filter((column) => !column.device || partOf(column) === at),
    );
  }

  const everything = () => (typeof items === "function" ? items() : items);

  function list() {
    const all = everything();
    const found = matching(all);
    const lines = paper.printing ? found : found.slice(0, shown);
    if (box.firstChild) overflowing.unobserve(box.firstChild);
    const tables = parts().map((part) => grid(part, lines, groups?.(found)));
    put(box, tables);
    [box, box.firstChild].forEach((each) => overflowing.observe(each));
    const matched = found.length < all.length ? `${WHOLE.format(found.length)} matching, of ` : "";
    put(
      tally,
      lines.length < found.length && `first ${WHOLE.format(lines.length)} of `,
      matched,
      count(all.length, noun),
    );
    const step = Math.min(found.length - lines.length, Math.max(100, shown));
    function extend() {
      shown += step;
      list();
    }
    put(
      more,
      step > 0 && h("button.button", { onclick: extend }, `Show ${step} more`),
      !found.length && `No ${noun} matches.`,
    );
  }

  function draw() {
    searched = new Map();
    list();
  }

  function reset() {
    chosen.forEach(([control]) => control.reset());
    filter.value = "";
    address.set(`${id}-filter`, "");
    address.set(`${id}-sort`, "");
  }

  const fieldsOf = (item) => columns.map((column) => column.fields?.(item) ?? { [column.head]: column.value(item) });
  const csvRows = () => matching(everything()).map(fieldsOf);

  draw();
  paper.redraws.push(list);
  const buttons = h("span.buttons", csvButton(title, csvRows), isChart && svgButton(title));
  const tools = [controls, chosen.map(([{ view }]) => view), filter, buttons];
  const top = h("div.controls", h("h3", title, " ", tally), tools);
  return { draw, reset, card: h("div.card.table", { id }, top, above, box, more, below) };
}

const programMenu = (list, rowOf) => ({
  options: plainOptions(distinct(list.map((item) => rowOf(item).program))),
  of: (item) => rowOf(item).program,
});

// The menus of a table of results.
const cellMenus = (list) => ({
  Device: {
    options: deviceOptions(devices.filter((device) => list.some((cell) => cell.device === device))),
    of: (cell) => cell.device.id,
  },
  Program: programMenu(list, (cell) => cell.row),
});

const problemColumn = { head: "Problem", value: (cell) => rowText(cell.row), show: (cell) => rowName(cell.row) };
const deviceColumn = {
  head: "Device",
  kind: "device",
  value: (cell) => cell.device.label,
  show: (cell) => deviceName(cell.device),
};
const errorColumn = {
  head: "Error",
  kind: "number",
  value: (cell) => cell.error,
  show: (cell) => cell.error?.toExponential(1),
};

// A column of estimates {median, low, high}, each above its interval. `top` may show the median in another way.
const estimateColumn = (head, of, format = figure, top = (cell) => of(cell) && format(of(cell).median)) => ({
  head,
  kind: "number",
  descending: format !== duration,
  value: (cell) => of(cell)?.median,
  show: (cell) => [top(cell), of(cell)?.median && small(between(of(cell), format))],
  fields: (cell) => bounded(format === duration ? `${head} (s)` : head, of(cell)),
});

// One of the tables of report.md. A cell is a text, or [text, the numbers behind it].
function textTable({ title, header, rows: items, numeric, note: remark }) {
  const columns = header.map((head, at) => {
    const text = (item) => [item[at]].flat()[0];
    const numbers = (item) => (Array.isArray(item[at]) ? item[at][1] : { note: item[at] || null });
    const column = { head, device: devices.find((each) => each.label === head), value: text };
    if (!items.some((item) => Array.isArray(item[at]))) return column;
    return {
      ...column,
      kind: numeric.includes(at) ? "number" : null,
      show: text,
      value: (item) => Object.values(numbers(item)).find(Number.isFinite),
      fields: (item) =>
        Object.fromEntries(Object.entries(numbers(item)).map(([name, n]) => [`${head} ${name}`.trim(), n])),
    };
  });
  const [deviceAt, problemAt] = [header.indexOf("device"), header.findIndex((head) => /^pro(blem|gram)$/.test(head))];
  const menus = {
    Device: { options: plainOptions(distinct(items.map((item) => item[deviceAt]))), of: (item) => item[deviceAt] },
    Program: programMenu(items, (item) => ({ program: item[problemAt]?.split(" ")[0] })),
  };
  const filled = columns.filter((_, at) => items.some((item) => item[at]));
  return table({ id: `table-${slug(title)}`, title, columns: filled, items, menus, page: 12, below: note(remark) })
    .card;
}

// The tables that sections.py puts under this heading.
const textTables = (heading) => data.tables.filter((each) => each.heading === heading).map(textTable);
