// Text whose words can be lit. All of it enters the page as text nodes, never as markup.

export function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

export class Words {
  // `spans` count code points, as the server does, and not UTF-16 units.
  constructor(container, text, spans = []) {
    const characters = [...text];
    const content = document.createDocumentFragment();
    this.byStart = new Map();
    let done = 0;
    for (const [start, end] of spans.toSorted((a, b) => a[0] - b[0])) {
      if (start < done) continue;
      const gap = characters.slice(done, start).join("");
      const node = element("span", characters.slice(start, end).join(""));
      content.append(gap, node);
      this.byStart.set(start, { start, end, gap, node, text: node.textContent });
      done = end;
    }
    content.append(characters.slice(done).join(""));
    container.replaceChildren(content);
    this.all = [...this.byStart.values()];
  }

  under(event) {
    const nodes = document.elementsFromPoint(event.clientX, event.clientY);
    return this.all.find((word) => nodes.includes(word.node));
  }

  at(offset) {
    return this.all.findLast((word) => word.start <= offset && offset <= word.end);
  }

  light(starts) {
    for (const word of this.all) word.node.classList.toggle("lit", starts.includes(word.start));
  }

  sentenceOf(word) {
    const startsSentence = (other, index) =>
      other.gap.includes("\n") || /^[.!?。！？]$/.test(this.all[index - 1]?.text) && !/^\d/.test(other.text);
    const first = this.all.findLastIndex((other, index) => other.start <= word.start && startsSentence(other, index));
    const next = this.all.findIndex((other, index) => other.start > word.start && startsSentence(other, index));
    return this.all.slice(Math.max(first, 0), next < 0 ? undefined : next);
  }
}
