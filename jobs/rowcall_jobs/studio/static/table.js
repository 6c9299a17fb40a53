// The source's rows, a page at a time. With `picked`, rows can be ticked.

import { ask } from "./api.js";
import { counted, empty, fill, h } from "./dom.js";

export class SourceTable {
  constructor(card, { picked, onPick } = {}) {
    Object.assign(this, { card, picked, onPick, start: 0, page: null, count: null });
    this.range = h("span", { role: "status" });
    const turn = (text, by) =>
      h("button.small", { onclick: () => this.load(this.start + by * this.page.size) }, text);
    this.previous = turn("Previous", -1);
    this.next = turn("Next", 1);
    this.scroll = h("div.scroll", { tabIndex: 0, role: "region", ariaLabel: "Rows" });
    this.bar = h("div.bar", {}, this.range, h("span.spacer"), this.previous, this.next);
  }

  clear(title, text) {
    Object.assign(this, { page: null, count: null });
    fill(this.card, empty(title, text));
  }

  async load(start = 0) {
    const page = await ask("rows", { start }, { lane: this, problems: "show" });
    if (!page) return false;
    Object.assign(this, { start, page });
    this.draw();
    this.scroll.scrollTop = 0;
    return true;
  }

  draw() {
    const { columns, rows, more } = this.page;
    const heading = ([name, type]) =>
      h("th", { scope: "col" }, name, h("small", {}, type.split(/[<[(]/)[0]));
    const head = h(
      "tr",
      {},
      this.picked && h("th.figure", { ariaLabel: "Pick" }),
      h("th.figure", {}, "Row"),
      columns.map(heading),
    );
    const body = rows.map((cells, index) => this.row(cells, this.start + index));
    fill(this.scroll, h("table.source", {}, h("thead", {}, head), h("tbody", {}, body)));
    if (!this.bar.isConnected) fill(this.card, this.scroll, this.bar);
    this.previous.disabled = this.start === 0;
    this.next.disabled = !more;
    this.setCount(more ? this.count : this.start + rows.length);
  }

  setCount(count) {
    this.count = count;
    const { columns, rows, width } = this.page;
    const span = `Rows ${this.start.toLocaleString("en")} to ${(this.start + rows.length - 1).toLocaleString("en")}`;
    const shown = columns.length < width ? ` (the first ${columns.length} are shown)` : "";
    const facts = [
      rows.length && span,
      count !== null && `${counted(count, "row")} in all`,
      counted(width, "column") + shown,
    ];
    this.range.textContent = facts.filter(Boolean).join("  ·  ");
  }

  row(cells, position) {
    const values = cells.map(({ text, tone }) =>
      h(`td.${tone}`, { title: text.length > 60 ? text : "" }, text),
    );
    if (!this.picked) return h("tr", {}, h("td.figure", {}, position), values);
    const onchange = () => {
      this.picked[box.checked ? "add" : "delete"](position);
      this.onPick();
    };
    const box = h("input", {
      type: "checkbox",
      ariaLabel: `Row ${position}`,
      checked: this.picked.has(position),
      onchange,
    });
    const onclick = (event) => void (event.target === box || box.click());
    return h("tr", { onclick }, h("td.figure", {}, box), h("td.figure", {}, position), values);
  }
}
