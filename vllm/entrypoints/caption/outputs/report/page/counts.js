// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Show each field's values with their counts, and let them be ticked.

const FIRST_VALUES = 8;
const MORE_VALUES = 200;

/** One field's box. It is one stop for Tab, and the arrow keys move within it. */
class FieldBox {
  constructor(field, filter, changed) {
    Object.assign(this, { field, filter, changed, most: FIRST_VALUES, wanted: "" });
    this.list = make("div");
    this.more = button("", () => this.showMore(), { className: "link", tabIndex: -1 });
    const finder = make("input", {
      type: "search",
      tabIndex: -1,
      placeholder: `Find among ${number(field.values.length)} values`,
      oninput: () => {
        this.wanted = folded(finder.value.trim());
        this.show();
      },
    });
    finder.ariaLabel = `Find a value of ${field.name}`;
    this.element = make(
      "fieldset",
      { onkeydown: (event) => this.move(event) },
      make("legend", { dir: "auto" }, field.name),
      field.values.length > 0 && make("span.unit", field.of_summaries ? "summaries" : "pieces"),
      field.values.length > 3 * FIRST_VALUES && finder,
      this.list,
      this.more,
      field.note && make("p.note", field.note),
    );
    this.show();
  }

  showMore() {
    const next = this.rows.length;
    this.most += MORE_VALUES;
    this.show();
    this.rows[next]?.box.focus();
  }

  move(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    const stops = [...this.element.querySelectorAll("input, button:not([hidden])")];
    stops[stops.indexOf(event.target) + step]?.focus();
    event.preventDefault();
  }

  show() {
    const { ticked } = this.filter;
    const values = this.field.values.filter(([v]) => !this.wanted || folded(v).includes(this.wanted));
    const shown = values.filter(([, mark], n) => n < this.most || ticked.has(mark));
    this.rows = shown.map(([value, mark, total], n) => {
      const onchange = () => {
        ticked[box.checked ? "add" : "delete"](mark);
        this.changed();
      };
      const box = make("input", { type: "checkbox", tabIndex: n ? -1 : 0, onchange });
      const count = make("b");
      const name = make("span", { dir: "auto", title: value }, value || "(empty)");
      return { box, count, mark, total, label: make("label", box, name, " ", count) };
    });
    fill(this.list, this.rows.map((row) => row.label));
    const finder = this.element.querySelector("[type=search]");
    if (finder) finder.tabIndex = shown.length ? -1 : 0;
    this.more.hidden = shown.length === values.length;
    this.more.textContent = plural(values.length - shown.length, "more value");
    this.update();
  }

  update() {
    const { counts, isOn, ticked } = this.filter;
    for (const { box, count, mark, total, label } of this.rows) {
      const now = isOn ? counts[mark] : total;
      box.checked = ticked.has(mark);
      fill(count, number(now), now !== total && make("span.note", ` of ${number(total)}`));
      label.classList.toggle("none", !now);
      label.style.setProperty("--share", `${(100 * now) / this.field.values[0][2]}%`);
    }
  }
}

/** A button for each ticked value, which unticks it. */
function chipsOf(filter, changed) {
  return [...filter.ticked].map((mark) => {
    const field = filter.job.fields[filter.fieldOf[mark]];
    const [value] = field.values.find((each) => each[1] === mark);
    const untick = () => {
      filter.ticked.delete(mark);
      changed();
      byId("results").focus({ preventScroll: true });
    };
    const text = make("span", `${field.name}: ${value}`);
    return button(text, untick, { className: "chip", title: "Untick" });
  });
}
