// The page's address holds the view, as #SECTION?NAME=VALUE&..., so that a link shows what its sender saw.
// A control reads its setting when it is made, and writes it when it changes.

const address = {
  section: "",
  settings: new URLSearchParams(),

  read() {
    const [, section, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
    Object.assign(this, { section, settings: new URLSearchParams(query) });
  },

  get(name) {
    return this.settings.get(name) ?? "";
  },

  // An empty value is the default, and is left out. With `step`, Back undoes the change.
  set(name, value, step = false) {
    if (value) this.settings.set(name, value);
    else this.settings.delete(name);
    this.write(step);
  },

  write(step) {
    const url = location.href.split("#")[0] + this.link(this.section);
    if (step) history.pushState({ step }, "", url);
    else history.replaceState(history.state, "", url);
  },

  link(section) {
    const query = String(this.settings);
    return `#${section}${query && "?"}${query}`;
  },

  // All but the section and the open result, which change without a new drawing.
  get view() {
    return String([...this.settings].filter(([name]) => name !== "open"));
  },
};

// A link that is made after using a control opens at that control's section.
for (const kind of ["click", "input", "change"]) {
  addEventListener(kind, ({ target }) => (address.section = target.closest("section")?.id ?? address.section), true);
}

// A link to a section that keeps the rest of the view.
function sectionLink(name, ...text) {
  const id = name.toLowerCase();
  const keepView = (event) => event.currentTarget.setAttribute("href", address.link(id));
  return h("a", { href: `#${id}`, onfocus: keepView, onpointerdown: keepView, onclick: keepView }, text);
}

// A labelled menu of [value, text] pairs. Gives {view, value, reset}, where `value` is the present choice.
function menu(name, label, options, changed, usual = options[0][0]) {
  const known = options.some(([value]) => value === address.get(name));
  const control = { value: known && address.get(name) ? address.get(name) : usual };
  function choose({ target }) {
    control.value = target.value;
    address.set(name, target.value === usual ? "" : target.value);
    changed();
  }
  const items = options.map(([value, text]) => h("option", { value, selected: value === control.value }, text));
  control.view = h("label", label, h("select", { id: name, onchange: choose }, items));
  control.reset = () => {
    control.value = control.view.lastChild.value = usual;
    address.set(name, "");
  };
  return control;
}

const ALL = ["", "all"];
const deviceOptions = (list) => list.map((device) => [device.id, device.label]);
const plainOptions = (list) => list.map((text) => [text, text]);
