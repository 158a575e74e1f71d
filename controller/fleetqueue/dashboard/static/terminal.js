// A program's output, shown as a terminal would leave it. Finished lines are never rewritten,
// so a selection in them survives.

const KEPT_LINES = 5000;
// A selection holds back the trimming, up to this.
const MOST_LINES = 20_000;
const LONGEST_LINE = 10_000;
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]?|\][^\x07\x1b]*(\x07|\x1b\\)?)?|[\x00-\x08\x0b\x0c\x0e-\x1f]/g;

// A progress bar draws itself anew after each carriage return.
export const asShown = (line) => line.replace(ESCAPES, "").split("\r").findLast(Boolean) ?? "";

export class Terminal {
  #pane;
  #next = null;
  #unfinished = "";

  constructor(pane) {
    this.#pane = pane;
  }

  clear() {
    this.#pane.replaceChildren();
    this.rewind();
  }

  // The output is about to come again. Lines that come as they were are left alone.
  rewind() {
    this.#next = this.#pane.firstChild;
    this.#unfinished = "";
  }

  write(text) {
    const pane = this.#pane;
    const selection = getSelection();
    const selecting = !selection.isCollapsed && pane.contains(selection.anchorNode);
    const atEnd = pane.scrollTop + pane.clientHeight >= pane.scrollHeight - 8;
    const lines = (this.#unfinished + text).split("\n");
    this.#unfinished = lines.pop().slice(-LONGEST_LINE);
    for (const line of lines) this.#next = this.#put(`${asShown(line.slice(-LONGEST_LINE))}\n`).nextSibling;
    const rest = asShown(this.#unfinished);
    if (rest && !(this.#next?.nextSibling && this.#next.data.startsWith(rest))) this.#next = this.#put(rest);
    const kept = selecting || !atEnd ? MOST_LINES : KEPT_LINES;
    for (let extra = pane.childNodes.length - kept; extra > 0 && pane.firstChild !== this.#next; extra--) pane.firstChild.remove();
    if (atEnd && !selecting) pane.scrollTop = pane.scrollHeight;
  }

  #put(text) {
    const node = this.#next;
    if (!node) return this.#pane.appendChild(new Text(text));
    if (node.data === text) return node;
    while (node.nextSibling) node.nextSibling.remove();
    if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
    else node.data = text;
    return node;
  }
}
