// Lights a word's counterpart, and draws the attention between its sentence and the other.

import { Words, element } from "./words.js";

const MAX_WORDS = 80;

export class Alignment {
  constructor(panes, text, { text: translation = "", alignment = [], attention = [] } = {}) {
    Object.assign(this, { alignment, attention, table: panes.heatmap });
    const links = [...alignment, ...attention];
    this.source = new Words(panes.source, text, links.map((link) => link.source));
    this.target = new Words(panes.target, translation, links.map((link) => link.target));
    this.table.replaceChildren();
    this.#draw(this.target.all[0]);
  }

  point(side, word) {
    const links = this.alignment.filter((link) => link[side][0] === word?.start);
    for (const each of ["source", "target"]) {
      this[each].light(each === side ? [word?.start] : links.map((link) => link[each][0]));
    }
    this.current = side === "target" ? word : this.target.byStart.get(links[0]?.target[0]);
    this.#draw(this.current);
  }

  step(direction) {
    const words = this.target.all;
    this.point("target", words[words.indexOf(this.current) + direction] ?? words.at(direction > 0 ? 0 : -1));
  }

  #draw(word) {
    if (!word) return;
    const rows = this.target.sentenceOf(word).slice(0, MAX_WORDS);
    const links = this.attention.filter(({ target }) => rows[0].start <= target[0] && target[0] <= rows.at(-1).start);
    const starts = links.map((link) => link.source[0]);
    const [first, last] = [Math.min(...starts), Math.max(...starts)];
    const columns = this.source.all.filter(({ start }) => first <= start && start <= last).slice(0, MAX_WORDS);
    const weights = new Map(links.map((link) => [`${link.source[0]} ${link.target[0]}`, link.weight]));

    this.table.replaceChildren();
    this.table.insertRow().append(element("td"), ...columns.map(({ text }) => element("th", text, { scope: "col" })));
    for (const row of rows) {
      const cells = columns.map((column) => {
        const share = `${Math.round(100 * (weights.get(`${column.start} ${row.start}`) ?? 0))}%`;
        const cell = element("td", "", { title: `${column.text} → ${row.text}: ${share}` });
        cell.style.setProperty("--share", share);
        return cell;
      });
      this.table.insertRow().append(element("th", row.text, { scope: "row" }), ...cells);
    }
  }
}
