// The list of cases, with its filters and progress. Only the rows in view exist in the DOM.

import { buildUrl } from "./api.js";

const ROW_HEIGHT = 64;
const FLAG_PREFIX = "flag:";
const getElement = (id) => document.getElementById(id);

export function formatMillilitres(volumeMl) {
  return volumeMl === null ? "" : `${volumeMl.toFixed(1)} mL`;
}

function matchesFilter({ status, flags, comment }, filter) {
  if (filter === "flagged") return flags.length > 0;
  if (filter === "commented") return comment !== "";
  if (filter.startsWith(FLAG_PREFIX)) return flags.some(({ code }) => FLAG_PREFIX + code === filter);
  return filter === "all" || filter === status;
}

export class Worklist {
  #rows = new Map();
  #isLoadingThumbnails = false;
  currentName = null;
  /** The cases that matched when the filter was last set. Rating a case does not remove it, so the user can go back. */
  names = [];

  constructor(summaries, openCase) {
    this.summaries = new Map(summaries.map((summary) => [summary.name, summary]));
    this.openCase = openCase;
    const flagCodes = new Set(summaries.flatMap(({ flags }) => flags.map(({ code }) => code)));
    for (const code of [...flagCodes].sort()) getElement("filter").add(new Option(`Flag: ${code}`, FLAG_PREFIX + code));
    getElement("filter").addEventListener("change", ({ target }) => {
      this.applyFilter();
      this.openFirstMatch();
      target.blur();
    });
    getElement("search").addEventListener("input", () => this.applyFilter());
    getElement("search").addEventListener("keydown", ({ key }) => key === "Enter" && this.openFirstMatch());
    getElement("worklist").addEventListener("scroll", () => this.render());
    new ResizeObserver(() => this.render()).observe(getElement("worklist"));
    this.applyFilter();
  }

  applyFilter() {
    const filter = getElement("filter").value;
    const query = getElement("search").value.trim().toLowerCase();
    this.names = [...this.summaries.values()]
      .filter((summary) => matchesFilter(summary, filter))
      .filter(({ name, comment }) => `${name}\n${comment}`.toLowerCase().includes(query))
      .map(({ name }) => name);
    getElement("rows").style.height = `${this.names.length * ROW_HEIGHT}px`;
    getElement("no-matches").hidden = this.names.length > 0;
    this.render();
  }

  openFirstMatch() {
    if (this.names.length) this.openCase(this.names[0]);
  }

  /** Return the name `step` rows from the current case, or undefined beyond either end of the list. */
  getAdjacentName(step) {
    return this.names[this.names.indexOf(this.currentName) + step];
  }

  /** Return the first unreviewed case after the current one, wrapping around, or undefined. */
  findUnreviewedName() {
    const start = this.names.indexOf(this.currentName) + 1;
    return [...this.names.slice(start), ...this.names.slice(0, start)]
      .find((name) => this.summaries.get(name).status === "unreviewed");
  }

  selectCase(name) {
    this.currentName = name;
    const list = getElement("worklist");
    const top = this.names.indexOf(name) * ROW_HEIGHT;
    // Keep one row visible on either side of the current one.
    if (top >= 0) {
      list.scrollTop = Math.min(top - ROW_HEIGHT, Math.max(list.scrollTop, top + 2 * ROW_HEIGHT - list.clientHeight));
    }
    this.render();
  }

  updateSummaries(summaries) {
    for (const summary of summaries) {
      const isOutdated = summary.revision < this.summaries.get(summary.name)?.revision;
      if (!isOutdated) this.summaries.set(summary.name, summary);
    }
    this.render();
  }

  render() {
    const { scrollTop, clientHeight } = getElement("worklist");
    const start = Math.floor(scrollTop / ROW_HEIGHT);
    const visibleNames = this.names.slice(start, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT));
    for (const [name, row] of this.#rows) {
      if (visibleNames.includes(name)) continue;
      row.remove();
      this.#rows.delete(name);
    }
    visibleNames.forEach((name, index) => this.#renderRow(this.summaries.get(name), start + index));
    this.#loadThumbnails();
    const reviewedCount = [...this.summaries.values()].filter(({ status }) => status !== "unreviewed").length;
    Object.assign(getElement("progress"), { max: this.summaries.size, value: reviewedCount });
    getElement("progress-text").textContent = `${reviewedCount} of ${this.summaries.size} reviewed`;
  }

  #createRow(name) {
    const row = getElement("row-template").content.firstElementChild.cloneNode(true);
    row.addEventListener("click", () => this.openCase(name));
    Object.assign(row.querySelector(".name"), { textContent: name, title: name });
    this.#rows.set(name, row);
    return getElement("rows").appendChild(row);
  }

  #renderRow({ name, status, flags, comment, gland_ml: glandMl, mask_id: version }, index) {
    const row = this.#rows.get(name) ?? this.#createRow(name);
    Object.assign(row.style, { top: `${index * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` });
    row.setAttribute("aria-selected", name === this.currentName);
    row.querySelector(".status").textContent = row.querySelector(".status").dataset.status = status;
    row.querySelector(".volume").textContent = formatMillilitres(glandMl);
    const note = row.querySelector(".note");
    note.textContent = note.title = comment || flags.map(({ message }) => message).join(" ");
    note.classList.toggle("flag", !comment);
    row.classList.toggle("flagged", flags.length > 0);
    row.querySelector("img").dataset.source = buildUrl("thumbnail", { name, version });
  }

  /** Load one thumbnail at a time: each makes the server read a scan, which must not delay the open case. */
  async #loadThumbnails() {
    if (this.#isLoadingThumbnails) return;
    this.#isLoadingThumbnails = true;
    const findOutdatedImage = () => [...this.#rows.values()]
      .map((row) => row.querySelector("img"))
      .find((image) => image.getAttribute("src") !== image.dataset.source);
    for (let image; (image = findOutdatedImage());) {
      image.src = image.dataset.source;
      await new Promise((resolve) => Object.assign(image, { onload: resolve, onerror: resolve }));
    }
    this.#isLoadingThumbnails = false;
  }
}
