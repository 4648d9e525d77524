// Operations on masks. A mask is a Uint8Array in LPS axis order, with the first axis varying fastest.
// Its run-length encoding, `runs`, is the flat array [value, length, value, length, ...].

export function encodeRuns(mask) {
  const runs = [];
  for (let start = 0, end = 0; start < mask.length; start = end) {
    const value = mask[start];
    while (end < mask.length && mask[end] === value) end++;
    runs.push(value, end - start);
  }
  return runs;
}

function* iterateRuns(runs) {
  for (let index = 0, start = 0; index < runs.length; start += runs[index + 1], index += 2) {
    yield { value: runs[index], start, end: start + runs[index + 1] };
  }
}

export function decodeRuns(runs) {
  const segments = [...iterateRuns(runs)];
  const mask = new Uint8Array(segments.at(-1).end);
  for (const { value, start, end } of segments) if (value) mask.fill(value, start, end);
  return mask;
}

export function areRunsEqual(first, second) {
  return first.length === second.length && first.every((number, index) => number === second[index]);
}

/** Return the runs of `saved`, with every voxel in which `edited` differs from `base` taken from `edited`. */
export function mergeRuns(base, edited, saved) {
  const [baseMask, editedMask, merged] = [base, edited, saved].map(decodeRuns);
  for (let index = 0; index < merged.length; index++) {
    if (editedMask[index] !== baseMask[index]) merged[index] = editedMask[index];
  }
  return encodeRuns(merged);
}

/** Return the number of voxels whose value is in `values`. */
export function countVoxels(runs, values) {
  let voxelCount = 0;
  for (const { value, start, end } of iterateRuns(runs)) if (values.includes(value)) voxelCount += end - start;
  return voxelCount;
}

/** Return the inclusive index bounds of the foreground, or of the whole grid if the mask is empty. */
export function computeBounds(runs, shape) {
  const toVoxel = (index) => [
    index % shape[0],
    Math.floor(index / shape[0]) % shape[1],
    Math.floor(index / (shape[0] * shape[1])),
  ];
  const lower = shape.map((size) => size - 1);
  const upper = [0, 0, 0];
  for (const { value, start, end } of iterateRuns(runs)) {
    if (!value) continue;
    for (const voxel of [toVoxel(start), toVoxel(end - 1)]) {
      voxel.forEach((index, axis) => {
        lower[axis] = Math.min(lower[axis], index);
        upper[axis] = Math.max(upper[axis], index);
      });
    }
  }
  return lower[2] <= upper[2] ? { lower, upper } : { lower: upper, upper: lower };
}

/**
 * Set every voxel of `slice` within `radiusMm` of the line from `start` to `end` to `label`.
 * The two points are in mm from the slice's top left corner.
 */
export function paintLine(mask, slice, start, end, radiusMm, label) {
  const [deltaX, deltaY] = [end[0] - start[0], end[1] - start[1]];
  const squaredLength = deltaX ** 2 + deltaY ** 2 || 1;
  const [firstColumn, firstRow] = slice.toPixel(start.map((mm, axis) => Math.min(mm, end[axis]) - radiusMm));
  const [lastColumn, lastRow] = slice.toPixel(start.map((mm, axis) => Math.max(mm, end[axis]) + radiusMm));
  for (let row = firstRow; row <= lastRow; row++) {
    for (let column = firstColumn; column <= lastColumn; column++) {
      const x = (column + 0.5) * slice.pixelMm[0] - start[0];
      const y = (row + 0.5) * slice.pixelMm[1] - start[1];
      const fraction = Math.min(1, Math.max(0, (x * deltaX + y * deltaY) / squaredLength));
      if (Math.hypot(x - fraction * deltaX, y - fraction * deltaY) <= radiusMm) {
        mask[slice.getOffset(column, row)] = label;
      }
    }
  }
  // A brush that is smaller than a voxel still paints the voxel under the pointer.
  if (slice.contains(end)) mask[slice.getOffset(...slice.toPixel(end))] = label;
}
