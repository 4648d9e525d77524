// Drawing a slice, its contours and its annotations on a 2D canvas.

const ANNOTATION_COLOUR = "#e8e3b8";
const FILL_ALPHA = 45;
const [TOP, RIGHT, BOTTOM, LEFT] = [[0.5, 0], [1, 0.5], [0.5, 1], [0, 0.5]];
// Marching squares: pairs of segment ends, by the bits top left 1, top right 2, bottom right 4 and bottom left 8.
const CELL_SEGMENTS = [
  [], [LEFT, TOP], [TOP, RIGHT], [LEFT, RIGHT],
  [RIGHT, BOTTOM], [LEFT, TOP, RIGHT, BOTTOM], [TOP, BOTTOM], [LEFT, BOTTOM],
  [LEFT, BOTTOM], [TOP, BOTTOM], [TOP, RIGHT, LEFT, BOTTOM], [RIGHT, BOTTOM],
  [LEFT, RIGHT], [TOP, RIGHT], [LEFT, TOP], [],
];
const pixelCanvas = document.createElement("canvas");

/** Match the canvas's resolution to its size on screen, clear it, and return its context in CSS pixels. */
export function prepareCanvas(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d", { alpha: false });
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.fillStyle = "black";
  context.fillRect(0, 0, canvas.clientWidth, canvas.clientHeight);
  return context;
}

/** Return the matrix from a slice's points to CSS pixels that fits `session`'s field of view into `rectangle`. */
export function computeTransform(session, slice, { x, y, width, height }) {
  const scale = Math.min(width, height) / session.fieldOfViewMm;
  const centre = slice.toPoint(session.centre);
  return new DOMMatrix([scale, 0, 0, scale, x + width / 2 - centre[0] * scale, y + height / 2 - centre[1] * scale]);
}

function drawPixels(context, slice, transform, image, isSmoothed) {
  Object.assign(pixelCanvas, { width: image.width, height: image.height });
  pixelCanvas.getContext("2d").putImageData(image, 0, 0);
  context.imageSmoothingEnabled = isSmoothed;
  context.drawImage(pixelCanvas, transform.e, transform.f, ...slice.sizeMm.map((mm) => mm * transform.a));
}

function createGreyImage(slice, intensities, { level, width }) {
  const image = new ImageData(slice.columnCount, slice.rowCount);
  const { data } = image;
  const [lower, slope] = [level - width / 2, 255 / width];
  for (let index = 0; index < intensities.length; index++) {
    data[4 * index] = data[4 * index + 1] = data[4 * index + 2] = (intensities[index] - lower) * slope;
    data[4 * index + 3] = 255;
  }
  return image;
}

function createFillImage(slice, labels, classes) {
  const image = new ImageData(slice.columnCount, slice.rowCount);
  const colours = classes.map(({ colour }) => [...colour, FILL_ALPHA]);
  for (let index = 0; index < labels.length; index++) {
    if (labels[index]) image.data.set(colours[labels[index] - 1], 4 * index);
  }
  return image;
}

/** Return the outline of the pixels that equal `value`, in pixels from the slice's corner. */
function traceContour(slice, labels, value) {
  const { columnCount, rowCount } = slice;
  const path = new Path2D();
  const getBit = (column, row) =>
    row >= 0 && row < rowCount && column < columnCount && labels[row * columnCount + column] === value ? 1 : 0;
  const [firstRow, lastRow] = [labels.indexOf(value), labels.lastIndexOf(value)]
    .map((index) => Math.floor(index / columnCount));
  for (let row = firstRow - 1; row <= lastRow; row++) {
    let leftBits = 0;
    for (let column = -1; column < columnCount; column++) {
      const [topRight, bottomRight] = [getBit(column + 1, row), getBit(column + 1, row + 1)];
      const ends = CELL_SEGMENTS[leftBits | (topRight << 1) | (bottomRight << 2)];
      for (let index = 0; index < ends.length; index += 2) {
        path.moveTo(column + 0.5 + ends[index][0], row + 0.5 + ends[index][1]);
        path.lineTo(column + 0.5 + ends[index + 1][0], row + 0.5 + ends[index + 1][1]);
      }
      leftBits = topRight | (bottomRight << 3);
    }
  }
  return path;
}

/** Draw `slice` of `session`'s scan and, as `settings` select, of its current mask or the model's. */
export function drawSlice(context, session, settings, slice, transform) {
  const intensities = slice.extractPixels(session.scan.voxels);
  drawPixels(context, slice, transform, createGreyImage(slice, intensities, session.window), true);
  if (!settings.showsContours) return;
  const labels = slice.extractPixels(settings.showsModelMask ? session.modelMask : session.mask);
  if (settings.tool === "brush") {
    drawPixels(context, slice, transform, createFillImage(slice, labels, session.classes), false);
  }
  Object.assign(context, { lineWidth: 1.5, lineCap: "round" });
  for (const { values: [value], colour } of session.classes) {
    if (!labels.includes(value)) continue;
    const contour = new Path2D();
    contour.addPath(traceContour(slice, labels, value), transform.scale(...slice.pixelMm));
    context.strokeStyle = `rgb(${colour})`;
    context.stroke(contour);
  }
}

export function drawText(context, text, x, y, textAlign = "center") {
  Object.assign(context, { textAlign, textBaseline: "middle", font: "13px system-ui, sans-serif" });
  Object.assign(context, { lineWidth: 3, lineJoin: "round", strokeStyle: "black", fillStyle: ANNOTATION_COLOUR });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

export function drawOrientationLetters(context, [left, right, top, bottom], { x, y, width, height }) {
  drawText(context, left, x + 12, y + height / 2);
  drawText(context, right, x + width - 12, y + height / 2);
  drawText(context, top, x + width / 2, y + 14);
  drawText(context, bottom, x + width / 2, y + height - 12);
}

/** Mark the other two planes' positions at the edges, where the marks do not cover the gland. */
export function drawReferenceMarks(context, { x, y }, { width, height }) {
  const [start, end] = [24, 40];
  Object.assign(context, { lineWidth: 1, strokeStyle: ANNOTATION_COLOUR });
  context.stroke(new Path2D(`M${start} ${y}H${end} M${width - start} ${y}H${width - end}`));
  context.stroke(new Path2D(`M${x} ${start}V${end} M${x} ${height - start}V${height - end}`));
}
