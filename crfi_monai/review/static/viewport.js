// The canvases: one plane with pointer interaction, and the grid of all axial slices.

import {
  computeTransform, drawOrientationLetters, drawReferenceMarks, drawSlice, drawText, prepareCanvas,
} from "./rendering.js";
import { PLANES, Slice } from "./slices.js";

const [PRIMARY_BUTTON, MIDDLE_BUTTON, SECONDARY_BUTTON] = [0, 1, 2];
const WHEEL_PIXELS_PER_SLICE = 40;
const MAX_GRID_SLICES = 48;

export class Viewport {
  #onDrag = null;
  #pointerPosition = null;
  #wheelPixels = 0;

  constructor(canvas, plane, app) {
    Object.assign(this, { canvas, plane, app });
    canvas.addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
    canvas.addEventListener("pointermove", (event) => this.#handlePointerMove(event));
    canvas.addEventListener("lostpointercapture", () => this.#endDrag());
    canvas.addEventListener("pointerleave", () => this.#setPointerPosition(null));
    canvas.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  get slice() {
    return this.app.session.getSlice(this.plane);
  }

  get rectangle() {
    return { x: 0, y: 0, width: this.canvas.clientWidth, height: this.canvas.clientHeight };
  }

  get transform() {
    return computeTransform(this.app.session, this.slice, this.rectangle);
  }

  draw() {
    const context = prepareCanvas(this.canvas);
    const { session, settings } = this.app;
    if (!session?.scan) return;
    const { slice, rectangle, transform, plane } = this;
    drawSlice(context, session, settings, slice, transform);
    drawOrientationLetters(context, plane.letters, rectangle);
    drawReferenceMarks(context, transform.transformPoint(new DOMPoint(...slice.toPoint(session.cursor))), rectangle);
    const caption = `${plane.title} ${slice.index + 1} / ${session.grid.shape[plane.normalAxis]}`;
    this.canvas.setAttribute("aria-label", caption);
    drawText(context, caption, 10, 14, "left");
    if (plane === PLANES.axial) drawText(context, session.describeWindow(), 10, rectangle.height - 12, "left");
    if (settings.tool === "brush" && this.#pointerPosition) {
      Object.assign(context, { lineWidth: 1, strokeStyle: "white" });
      context.beginPath();
      context.arc(...this.#pointerPosition, (settings.brushDiameterMm / 2) * transform.a, 0, 2 * Math.PI);
      context.stroke();
    }
  }

  #toPoint(event) {
    const { x, y } = this.transform.inverse().transformPoint(new DOMPoint(event.offsetX, event.offsetY));
    return [x, y];
  }

  #setPointerPosition(position) {
    this.#pointerPosition = position;
    if (this.app.settings.tool === "brush") this.app.requestRender(this);
  }

  #handlePointerDown(event) {
    if (!this.app.session?.scan || this.#onDrag) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.#onDrag = this.#createDragHandler(event);
    this.#handlePointerMove(event);
  }

  /** Start the action of the pressed button, and return the function that continues it, or null. */
  #createDragHandler(event) {
    const { session, settings } = this.app;
    if (event.button === SECONDARY_BUTTON) return (move) => session.adjustWindow(move.movementX, move.movementY);
    if (event.button === MIDDLE_BUTTON || event.shiftKey) {
      return (move) => session.pan(this.slice, [move.movementX, move.movementY].map((size) => size / this.transform.a));
    }
    if (event.button !== PRIMARY_BUTTON) return null;
    if (settings.tool === "navigate") return (move) => (session.cursor = this.slice.toVoxel(this.#toPoint(move)));
    if (!this.app.prepareEdit()) return null;
    if (settings.tool === "brush") {
      return (move) => session.paint(this.slice, this.#toPoint(move), settings.brushDiameterMm / 2, settings.label);
    }
    const point = this.#toPoint(event);
    if (this.slice.contains(point)) this.app.applyClick(this.slice.toVoxel(point));
    return null;
  }

  #handlePointerMove(event) {
    this.#setPointerPosition([event.offsetX, event.offsetY]);
    if (!this.#onDrag) return;
    this.#onDrag(event);
    this.app.requestRender();
  }

  #endDrag() {
    this.#onDrag = null;
    this.app.session?.endStroke();
    this.app.requestRender();
  }

  #handleWheel(event) {
    event.preventDefault();
    const { session } = this.app;
    if (!session?.scan) return;
    if (event.ctrlKey) {
      session.zoom(Math.exp(-event.deltaY / 500));
    } else {
      // A touchpad sends many small deltas, and a mouse wheel one large delta for each notch.
      this.#wheelPixels += event.deltaY;
      if (Math.abs(this.#wheelPixels) < WHEEL_PIXELS_PER_SLICE) return;
      session.stepSlice(this.plane, -Math.sign(this.#wheelPixels));
      this.#wheelPixels = 0;
    }
    this.app.requestRender();
  }
}

/** The axial slices through the gland, and one beyond each end, side by side. */
export class SliceGrid {
  #cells = [];

  constructor(canvas, app) {
    Object.assign(this, { canvas, app });
    canvas.addEventListener("click", ({ offsetX, offsetY }) => {
      const cell = this.#cells.find(({ x, y, width, height }) => offsetX < x + width && offsetY < y + height);
      if (!cell) return;
      app.session.cursor[2] = cell.sliceIndex;
      app.updateSettings({ showsGrid: false });
    });
  }

  draw() {
    const context = prepareCanvas(this.canvas);
    const { session, settings } = this.app;
    this.#cells = session?.scan ? this.#layOutCells(session) : [];
    for (const cell of this.#cells) {
      const slice = new Slice(session.grid, PLANES.axial, cell.sliceIndex);
      context.save();
      context.beginPath();
      context.rect(cell.x + 1, cell.y + 1, cell.width - 2, cell.height - 2);
      context.clip();
      drawSlice(context, session, settings, slice, computeTransform(session, slice, cell));
      drawText(context, String(slice.index + 1), cell.x + 6, cell.y + 12, "left");
      context.restore();
    }
    if (this.#cells.length) drawOrientationLetters(context, PLANES.axial.letters, this.#cells[0]);
  }

  #layOutCells(session) {
    const { lower, upper } = session.bounds;
    const firstIndex = Math.max(0, lower[2] - 1);
    const sliceCount = Math.min(session.grid.shape[2] - 1, upper[2] + 1) - firstIndex + 1;
    const cellCount = Math.min(sliceCount, MAX_GRID_SLICES);
    const { clientWidth, clientHeight } = this.canvas;
    const cellSizes = Array.from({ length: cellCount }, (_, index) =>
      Math.min(clientWidth / (index + 1), clientHeight / Math.ceil(cellCount / (index + 1))));
    const columnCount = cellSizes.indexOf(Math.max(...cellSizes)) + 1;
    const [width, height] = [clientWidth / columnCount, clientHeight / Math.ceil(cellCount / columnCount)];
    return Array.from({ length: cellCount }, (_, index) => ({
      sliceIndex: firstIndex + Math.round((index * (sliceCount - 1)) / (cellCount - 1)),
      x: (index % columnCount) * width,
      y: Math.floor(index / columnCount) * height,
      width,
      height,
    }));
  }
}
