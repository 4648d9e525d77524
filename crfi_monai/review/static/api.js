// Requests to the review server. `crfi_monai/review/schemas.py` defines their bodies.

const token = new URLSearchParams(location.search).get("token") ?? "";

/** A failed request. `status` is the HTTP status, or 0 if the server did not respond. */
export class RequestError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function buildUrl(endpoint, parameters = {}) {
  return `api/${endpoint}?${new URLSearchParams({ ...parameters, token })}`;
}

async function sendRequest(method, endpoint, parameters, body) {
  const options = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  try {
    const response = await fetch(buildUrl(endpoint, parameters), { method, ...options });
    const content = await response.arrayBuffer();
    if (response.ok) return { content, headers: response.headers };
    throw new RequestError(response.status, new TextDecoder().decode(content));
  } catch (error) {
    throw error instanceof RequestError ? error : new RequestError(0, "The review server does not respond.");
  }
}

async function requestJson(...requestArguments) {
  const { content } = await sendRequest(...requestArguments);
  return JSON.parse(new TextDecoder().decode(content));
}

export const fetchWorklist = () => requestJson("GET", "cases");
export const fetchCase = (name) => requestJson("GET", "case", { name });
export const fetchOutputError = () => requestJson("GET", "output-error");
export const loadClickNetwork = () => requestJson("POST", "click-network");
export const applyClick = (name, mask, voxel, label) => requestJson("POST", "click", { name }, { mask, voxel, label });

/** Save a change of `field`, which is "mask", "status" or "comment", and return the case's new summary. */
export function saveField(name, revision, field, value) {
  return requestJson("PUT", field === "mask" ? "mask" : "review", { name }, { revision, [field]: value });
}

/** Return the scan's voxels, with the slope and intercept that convert them to the file's intensities. */
export async function fetchScan(name) {
  const { content, headers } = await sendRequest("GET", "scan", { name });
  return {
    id: headers.get("X-Scan-Id"),
    voxels: new Uint16Array(content),
    slope: Number(headers.get("X-Rescale-Slope")),
    intercept: Number(headers.get("X-Rescale-Intercept")),
  };
}
