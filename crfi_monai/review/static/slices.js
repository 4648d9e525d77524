// The geometry of 2D slices through a grid whose indices grow towards the patient's left, posterior and superior.

export const clamp = (value, lower, upper) => Math.min(upper, Math.max(lower, value));

// `axes` are the grid axes along the columns and the rows. `letters` are at the left, right, top and bottom edges.
export const PLANES = {
  axial: { title: "Axial", axes: [0, 1], normalAxis: 2, letters: "RLAP" },
  sagittal: { title: "Sagittal", axes: [1, 2], normalAxis: 0, letters: "APSI" },
  coronal: { title: "Coronal", axes: [0, 2], normalAxis: 1, letters: "RLSI" },
};

/** One slice in radiological orientation. A point is [x, y] in mm from its top left corner. */
export class Slice {
  constructor(grid, plane, index) {
    const strides = [1, grid.shape[0], grid.shape[0] * grid.shape[1]];
    this.plane = plane;
    this.index = index;
    [this.columnCount, this.rowCount] = plane.axes.map((axis) => grid.shape[axis]);
    this.pixelMm = plane.axes.map((axis) => grid.spacing[axis]);
    this.sizeMm = [this.columnCount * this.pixelMm[0], this.rowCount * this.pixelMm[1]];
    // Superior is displayed at the top, so rows run against axis 2.
    this.isFlipped = plane.axes[1] === 2;
    const rowStride = strides[plane.axes[1]];
    this.origin = index * strides[plane.normalAxis] + (this.isFlipped ? (this.rowCount - 1) * rowStride : 0);
    this.columnStride = strides[plane.axes[0]];
    this.rowStride = this.isFlipped ? -rowStride : rowStride;
  }

  getOffset(column, row) {
    return this.origin + column * this.columnStride + row * this.rowStride;
  }

  contains(point) {
    return point.every((mm, axis) => mm >= 0 && mm < this.sizeMm[axis]);
  }

  /** Return the [column, row] nearest to `point`. */
  toPixel([x, y]) {
    return [
      clamp(Math.floor(x / this.pixelMm[0]), 0, this.columnCount - 1),
      clamp(Math.floor(y / this.pixelMm[1]), 0, this.rowCount - 1),
    ];
  }

  toVoxel(point) {
    const [column, row] = this.toPixel(point);
    const voxel = [];
    voxel[this.plane.axes[0]] = column;
    voxel[this.plane.axes[1]] = this.isFlipped ? this.rowCount - 1 - row : row;
    voxel[this.plane.normalAxis] = this.index;
    return voxel;
  }

  /** Return the point at the centre of `voxel`, whose indices may be fractional. */
  toPoint(voxel) {
    const [x, y] = this.plane.axes.map((axis, position) => (voxel[axis] + 0.5) * this.pixelMm[position]);
    return [x, this.isFlipped ? this.sizeMm[1] - y : y];
  }

  /** Return this slice of `volume` as a row-major array of the same type. */
  extractPixels(volume) {
    const pixels = new volume.constructor(this.columnCount * this.rowCount);
    for (let row = 0, index = 0; row < this.rowCount; row++) {
      let offset = this.getOffset(0, row);
      for (let column = 0; column < this.columnCount; column++, offset += this.columnStride) {
        pixels[index++] = volume[offset];
      }
    }
    return pixels;
  }
}
