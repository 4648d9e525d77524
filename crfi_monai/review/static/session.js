// The state of the open case: its mask with the undo history, its review, and the view of its scan.

import { areRunsEqual, computeBounds, decodeRuns, encodeRuns, paintLine } from "./masks.js";
import { clamp, PLANES, Slice } from "./slices.js";

const MAX_UNDO_STEPS = 200;
const MIN_GLAND_VIEW_MM = 80;
const GLAND_VIEW_FACTOR = 1.45;
const WINDOW_PIXELS_PER_WIDTH = 300;

/** Return the fields of a case that an edit is based on. */
export function createSnapshot({ summary: { revision, scan_id, status, comment }, mask }) {
  return { revision, scanId: scan_id, status, comment, mask };
}

export class CaseSession {
  #undoStack = [];
  #redoStack = [];
  #strokeEnd = null;
  id = crypto.randomUUID();
  isClickPending = false;

  /**
   * @param detail the server's `CaseDetail`.
   * @param scan the result of `fetchScan`, or null if the scan cannot be read.
   * @param outbox receives every change.
   */
  constructor(detail, scan, outbox) {
    Object.assign(this, { name: detail.summary.name, grid: detail.grid, scan, outbox });
    Object.assign(this, { classes: detail.classes, structures: detail.structures });
    this.loadDetail(detail);
    if (!scan) return;
    this.resetView();
    this.cursor = this.centre.map(Math.round);
  }

  /** Replace the mask and the review with the server's. */
  loadDetail(detail) {
    // Undoing across a change from another tab would revert that change.
    if (this.snapshot?.mask && !areRunsEqual(this.snapshot.mask, detail.mask ?? [])) {
      [this.#undoStack, this.#redoStack] = [[], []];
    }
    this.summary = detail.summary;
    this.snapshot = createSnapshot(detail);
    this.modelRuns = detail.model_mask;
    [this.mask, this.modelMask] = [detail.mask, detail.model_mask].map((runs) => runs && decodeRuns(runs));
  }

  /** Take the server's `summary` after a save. `change` is null if the save included changes from elsewhere. */
  acknowledgeSave(summary, change) {
    this.summary = summary;
    if (change?.sessionId === this.id && change.base.revision === this.snapshot.revision) {
      this.snapshot = { ...this.snapshot, revision: summary.revision, status: summary.status };
    }
  }

  get isBusy() {
    return this.isClickPending || this.#strokeEnd !== null;
  }

  get isEdited() {
    return Boolean(this.mask) && !areRunsEqual(this.snapshot.mask, this.modelRuns);
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  get canRedo() {
    return this.#redoStack.length > 0;
  }

  get bounds() {
    return computeBounds(this.snapshot.mask, this.grid.shape);
  }

  /** The mask's runs, including a stroke in progress. */
  get displayedRuns() {
    return this.#strokeEnd ? encodeRuns(this.mask) : this.snapshot.mask;
  }

  /** Set `field`, which is "mask", "status" or "comment", and queue the change for saving. */
  setField(field, value) {
    this.outbox.enqueue({ name: this.name, sessionId: this.id, field, value, base: this.snapshot });
    this.snapshot = { ...this.snapshot, [field]: value };
    if (field === "mask") this.mask = decodeRuns(value);
  }

  /** Make `runs` the mask, as one undo step. */
  commitMask(runs) {
    if (areRunsEqual(runs, this.snapshot.mask)) return;
    this.#undoStack = [...this.#undoStack, this.snapshot.mask].slice(-MAX_UNDO_STEPS);
    this.#redoStack = [];
    this.setField("mask", runs);
  }

  undoEdit() {
    this.#restoreMask(this.#undoStack, this.#redoStack);
  }

  redoEdit() {
    this.#restoreMask(this.#redoStack, this.#undoStack);
  }

  #restoreMask(sourceStack, destinationStack) {
    if (!sourceStack.length) return;
    destinationStack.push(this.snapshot.mask);
    this.setField("mask", sourceStack.pop());
  }

  /** Start a brush stroke at `point`, or extend it. */
  paint(slice, point, radiusMm, label) {
    paintLine(this.mask, slice, this.#strokeEnd ?? point, point, radiusMm, label);
    this.#strokeEnd = point;
  }

  endStroke() {
    if (!this.#strokeEnd) return;
    this.#strokeEnd = null;
    this.commitMask(encodeRuns(this.mask));
  }

  clearAxialSlice() {
    const { origin, columnCount, rowCount } = this.getSlice(PLANES.axial);
    this.commitMask(encodeRuns(this.mask.fill(0, origin, origin + columnCount * rowCount)));
  }

  getSlice(plane) {
    return new Slice(this.grid, plane, this.cursor[plane.normalAxis]);
  }

  stepSlice({ normalAxis }, step) {
    this.cursor[normalAxis] = clamp(this.cursor[normalAxis] + step, 0, this.grid.shape[normalAxis] - 1);
  }

  /** Fit the views to the gland, and the window to the intensities around it. */
  resetView() {
    const { lower, upper } = this.bounds;
    const extentsMm = this.grid.spacing.map((spacing, axis) => (upper[axis] - lower[axis] + 1) * spacing);
    this.centre = lower.map((index, axis) => (index + upper[axis]) / 2);
    this.fieldOfViewMm = Math.max(MIN_GLAND_VIEW_MM, GLAND_VIEW_FACTOR * Math.max(...extentsMm));
    this.window = this.#computeWindow(lower, upper);
  }

  #computeWindow(lower, upper) {
    const samples = [];
    for (let index = lower[2]; index <= upper[2]; index++) {
      const slice = new Slice(this.grid, PLANES.axial, index);
      for (let row = lower[1]; row <= upper[1]; row += 3) {
        for (let column = lower[0]; column <= upper[0]; column += 3) {
          samples.push(this.scan.voxels[slice.getOffset(column, row)]);
        }
      }
    }
    const sorted = Uint16Array.from(samples).sort();
    const [minimum, maximum] = [0.001, 0.995].map((quantile) => sorted[Math.floor(quantile * sorted.length)]);
    const width = Math.max(1, 1.1 * (maximum - minimum));
    return { level: minimum + width / 2, width };
  }

  showWholeScan() {
    const { shape, spacing } = this.grid;
    this.centre = shape.map((size) => (size - 1) / 2);
    this.fieldOfViewMm = Math.max(...shape.map((size, axis) => size * spacing[axis]));
  }

  zoom(factor) {
    this.fieldOfViewMm = clamp(this.fieldOfViewMm / factor, 10, 1000);
  }

  pan(slice, [deltaX, deltaY]) {
    this.centre[slice.plane.axes[0]] -= deltaX / slice.pixelMm[0];
    this.centre[slice.plane.axes[1]] -= (slice.isFlipped ? -deltaY : deltaY) / slice.pixelMm[1];
  }

  /** Change the width by a horizontal pointer movement and the level by a vertical one, in pixels. */
  adjustWindow(deltaX, deltaY) {
    this.window.level += (deltaY / WINDOW_PIXELS_PER_WIDTH) * this.window.width;
    this.window.width = clamp(this.window.width * Math.exp(deltaX / WINDOW_PIXELS_PER_WIDTH), 1, 2 ** 18);
  }

  describeWindow() {
    const { slope, intercept } = this.scan;
    const [width, level] = [this.window.width * slope, this.window.level * slope + intercept];
    return `W ${Number(width.toPrecision(3))}  L ${Number(level.toPrecision(3))}`;
  }
}
