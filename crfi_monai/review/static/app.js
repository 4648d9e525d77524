// The page's entry point, which connects the worklist, the open case, the views and the outbox.

import { applyClick, fetchCase, fetchOutputError, fetchScan, fetchWorklist, loadClickNetwork } from "./api.js";
import { bindCommands } from "./commands.js";
import { Outbox } from "./outbox.js";
import { askToKeepChange, createLabelButtons, renderCase, renderSaveState, renderSettings, setText } from "./panel.js";
import { CaseSession } from "./session.js";
import { PLANES } from "./slices.js";
import { SliceGrid, Viewport } from "./viewport.js";
import { Worklist } from "./worklist.js";

const CACHED_SCAN_COUNT = 3;
const NOTICE_DURATION_MS = 5000;
const OUTPUT_POLL_INTERVAL_MS = 5000;
const getElement = (id) => document.getElementById(id);

class App {
  /** The open case, or null while one loads or if loading failed. */
  session = null;
  settings = {
    tool: "navigate", label: 1, brushDiameterMm: 5, showsContours: true, showsModelMask: false, showsGrid: false,
  };
  #scanRequests = new Map();
  #invalidViews = new Set();
  #loadCount = 0;
  #isLoading = true;
  #noticeTimer = 0;

  constructor({ directory, directory_id: directoryId, reviewer, cases }) {
    document.title = `Review ${directory}`;
    setText("directory", directory);
    setText("reviewer", `Reviewer: ${reviewer}`);
    this.views = [
      ...Object.entries(PLANES).map(([id, plane]) => new Viewport(getElement(id), plane, this)),
      new SliceGrid(getElement("grid"), this),
    ];
    this.worklist = new Worklist(cases, (name) => this.openCase(name));
    this.outbox = new Outbox(directoryId, this);
    this.renderButtons = bindCommands(this);
    new ResizeObserver(() => this.requestRender()).observe(getElement("views"));
    getElement("comment").addEventListener("input", ({ target }) => this.session?.setField("comment", target.value));
    addEventListener("focus", () => this.#refreshWorklist());
    addEventListener("pagehide", () => this.session?.endStroke());
    addEventListener("beforeunload", (event) => this.outbox.error && !this.outbox.isExpired && event.preventDefault());
    const linkedName = new URLSearchParams(location.hash.slice(1)).get("case");
    const { summaries, names } = this.worklist;
    this.openCase(summaries.has(linkedName) ? linkedName : this.worklist.findUnreviewedName() ?? names[0])
      .then(() => this.#loadClickNetwork());
    setInterval(async () => setText("output-error", await fetchOutputError().catch(() => "")), OUTPUT_POLL_INTERVAL_MS);
  }

  /** A failure needs no report here, because it recurs when the user clicks. */
  async #loadClickNetwork() {
    await loadClickNetwork().catch(() => null);
    getElement("views").dataset.clickNetwork = "loaded";
  }

  /** Redraw `view`, or every view, and the text before the next frame. */
  requestRender(view) {
    if (!this.#invalidViews.size) requestAnimationFrame(() => this.#render());
    for (const invalidView of view ? [view] : this.views) this.#invalidViews.add(invalidView);
  }

  #render() {
    const views = [...this.#invalidViews];
    this.#invalidViews.clear();
    renderSettings(this.settings);
    getElement("views").setAttribute("aria-busy", this.#isLoading || Boolean(this.session?.isClickPending));
    document.body.classList.toggle("loading", this.#isLoading);
    if (this.#isLoading) return;
    renderCase(this.session);
    this.renderButtons();
    for (const view of views) if (view.canvas.clientWidth) view.draw();
  }

  updateSettings(settings) {
    Object.assign(this.settings, settings);
    this.requestRender();
  }

  selectLabel(label) {
    if (!this.session || label > this.session.classes.length) return;
    this.updateSettings({ label, tool: this.settings.tool === "navigate" ? "click" : this.settings.tool });
  }

  showNotice(text) {
    setText("notice", text);
    clearTimeout(this.#noticeTimer);
    this.#noticeTimer = setTimeout(() => setText("notice", ""), NOTICE_DURATION_MS);
  }

  #requestScan(name) {
    const request = this.#scanRequests.get(name) ?? fetchScan(name);
    this.#scanRequests.delete(name);
    this.#scanRequests.set(name, request);
    request.catch(() => this.#scanRequests.delete(name));
    const [oldestName] = this.#scanRequests.keys();
    if (this.#scanRequests.size > CACHED_SCAN_COUNT) this.#scanRequests.delete(oldestName);
    return request;
  }

  async #loadSession(name) {
    const scanRequest = this.#requestScan(name);
    const detail = await fetchCase(name);
    let scan = detail.error ? null : await scanRequest;
    if (scan && scan.id !== detail.summary.scan_id) {
      this.#scanRequests.delete(name);
      scan = await this.#requestScan(name);
    }
    return { session: new CaseSession(detail, scan, this.outbox), error: detail.error };
  }

  async openCase(name) {
    if (this.session?.isBusy) return;
    const loadIndex = ++this.#loadCount;
    this.session = null;
    this.#isLoading = true;
    getElement("details").inert = true;
    this.worklist.selectCase(name);
    history.replaceState(null, "", `#${new URLSearchParams({ case: name })}`);
    setText("case-name", name);
    setText("case-error", "");
    // Resetting these prevents an accidental edit, or a rating of contours that were never shown.
    this.updateSettings({ tool: "navigate", showsContours: true, showsModelMask: false });
    const { session = null, error } = await this.#loadSession(name).catch(({ message }) => ({ error: message }));
    if (loadIndex !== this.#loadCount) return;
    this.session = session;
    this.#isLoading = false;
    getElement("details").inert = false;
    setText("case-error", error ?? "");
    this.requestRender();
    if (!session) return;
    createLabelButtons(session.classes, (label) => this.selectLabel(label));
    this.settings.label = Math.min(this.settings.label, session.classes.length);
    this.worklist.updateSummaries([session.summary]);
    this.#refreshSession();
    const nextName = this.worklist.getAdjacentName(1);
    if (nextName !== undefined) this.#requestScan(nextName);
  }

  openAdjacentCase(step) {
    const name = this.worklist.getAdjacentName(step);
    if (name === undefined) this.showNotice(`This is the ${step > 0 ? "last" : "first"} case of the list.`);
    else this.openCase(name);
  }

  openUnreviewedCase() {
    const name = this.worklist.findUnreviewedName();
    if (name === undefined) this.showNotice("Every case of the list is reviewed.");
    else this.openCase(name);
  }

  rateCase(status) {
    if (!this.session || this.session.isBusy) return;
    if (status === "accepted" && this.settings.showsModelMask && this.session.isEdited) {
      this.showNotice("The case has a correction, which is hidden. Press M to see it, or Shift+M to discard it.");
      return;
    }
    this.session.setField("status", status);
    if (status !== "unreviewed") this.openAdjacentCase(1);
  }

  /** Return whether the mask can be edited now. If it can, show it in the three planes, so that the edit is visible. */
  prepareEdit() {
    if (!this.session?.scan || this.session.isBusy) return false;
    this.updateSettings({ showsContours: true, showsModelMask: false, showsGrid: false });
    return true;
  }

  async applyClick(voxel) {
    const { session } = this;
    session.isClickPending = true;
    session.cursor = voxel;
    if (!getElement("views").dataset.clickNetwork) this.showNotice("Loading the click network…");
    this.requestRender();
    try {
      session.commitMask(await applyClick(session.name, session.snapshot.mask, voxel, this.settings.label));
    } catch (error) {
      this.showNotice(`The click was not applied. ${error.message}`);
    }
    session.isClickPending = false;
    this.requestRender();
  }

  /** Fetch what other tabs and commands have changed. The outbox reports an unreachable server. */
  async #refreshWorklist() {
    const worklist = await fetchWorklist().catch(() => null);
    this.worklist.updateSummaries(worklist?.cases ?? []);
    this.#refreshSession();
  }

  /** Reload the open case if the server has a later revision and this tab has no unsaved change to it. */
  async #refreshSession() {
    const { session } = this;
    const isIdle = () => session === this.session && !session.isBusy && !this.outbox.hasPendingChanges(session.name);
    if (!session || !isIdle()) return;
    const { snapshot } = session;
    if (this.worklist.summaries.get(session.name).revision === snapshot.revision) return;
    const detail = await fetchCase(session.name).catch(() => null);
    if (!detail || !isIdle() || session.snapshot !== snapshot) return;
    if (detail.summary.scan_id !== snapshot.scanId || !detail.mask !== !snapshot.mask) this.openCase(session.name);
    else session.loadDetail(detail);
    this.requestRender();
  }

  // The remaining methods are the outbox's listener.

  onSaved(summary, change) {
    this.worklist.updateSummaries([summary]);
    if (this.session?.name === summary.name) this.session.acknowledgeSave(summary, change);
    this.requestRender();
  }

  onQueueChanged() {
    renderSaveState(this.outbox);
    if (!this.outbox.pendingCount) this.#refreshSession();
  }

  confirmMerge({ name, field }, { reviewer }) {
    const effects = {
      mask: "The voxels that you changed can be applied on top of the saved mask.",
      comment: "Your comment can be appended to the saved one.",
      status: "Your rating refers to an earlier version of the case.",
    };
    const author = reviewer ? ` (${reviewer})` : "";
    const message = `${name} was changed in another tab or program${author}. ${effects[field]}`;
    return askToKeepChange(message, "Apply my change");
  }

  async confirmRetry({ name, field }, message) {
    const shouldRetry = await askToKeepChange(`The ${field} of ${name} was not saved. ${message}`, "Retry");
    if (!shouldRetry && this.session?.name === name) this.openCase(name);
    return shouldRetry;
  }
}

try {
  new App(await fetchWorklist());
} catch (error) {
  setText("case-error", error.message);
  throw error;
}
