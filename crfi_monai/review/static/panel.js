// The text around the images: the case's volumes, flags and review, the label buttons, and dialogs.
// Every string from a case is assigned as text, never as markup.

import { countVoxels } from "./masks.js";
import { formatMillilitres } from "./worklist.js";

const BACKGROUND = { title: "Background", values: [0], colour: [0, 0, 0] };
const getElement = (id) => document.getElementById(id);

function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

function createSwatch(colour) {
  const swatch = createElement("span", { className: "swatch" });
  swatch.style.background = `rgb(${colour})`;
  return swatch;
}

export function setText(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

export function createLabelButtons(classes, selectLabel) {
  getElement("labels").replaceChildren(...[...classes, BACKGROUND].map(({ title, values: [value], colour }) =>
    createElement(
      "button",
      { value, title: `Click or paint ${title}`, onclick: () => selectLabel(value) },
      createSwatch(colour),
      title,
      value < 10 ? createElement("kbd", {}, value) : "",
    )));
}

export function renderSettings({ tool, label, brushDiameterMm, showsGrid, showsModelMask, showsContours }) {
  for (const button of getElement("labels").children) {
    button.setAttribute("aria-pressed", tool !== "navigate" && Number(button.value) === label);
  }
  getElement("brush-size").textContent = `${brushDiameterMm} mm`;
  Object.assign(getElement("views").dataset, { tool, layout: showsGrid ? "grid" : "planes" });
  setText("view-mode", !showsContours ? "Contours are hidden" : showsModelMask ? "Showing the model's mask" : "");
}

function renderVolumes(session) {
  const [runs, { isEdited }] = [session.displayedRuns, session];
  const computeVolume = (maskRuns, values) => countVoxels(maskRuns, values) * session.grid.voxel_ml;
  getElement("volumes").replaceChildren(...(runs ? session.structures : []).map(({ name, title, values, colour }) =>
    createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, createSwatch(colour), title),
      createElement("td", { id: `volume-${name}` }, formatMillilitres(computeVolume(runs, values))),
      createElement("td", {}, isEdited ? `model ${computeVolume(session.modelRuns, values).toFixed(1)}` : ""),
    )));
}

/** Show `session`'s case, or clear the panel if it is null. */
export function renderCase(session) {
  getElement("details").hidden = !session;
  if (!session) return;
  const { status, reviewer, reviewed_at: reviewedAt, flags, psa, confidence, gland_ml: glandMl } = session.summary;
  getElement("case-status").textContent = getElement("case-status").dataset.status = status;
  const time = reviewedAt && new Date(reviewedAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  setText("case-reviewer", time ? `Changed ${reviewer && `by ${reviewer} `}on ${time}` : "");
  setText("confidence", confidence === null ? "" : `Model confidence ${confidence.toFixed(2)}`);
  setText("psa-density", psa !== null && glandMl ? `PSA density ${(psa / glandMl).toFixed(3)} ng/mL²` : "");
  setText("unmeasured", session.mask && glandMl === null ? "measurements.csv omits this case's volumes." : "");
  getElement("flags").replaceChildren(...flags.map(({ message }) => createElement("li", {}, message)));
  // Assigning the same text would move the caret.
  if (getElement("comment").value !== session.snapshot.comment) getElement("comment").value = session.snapshot.comment;
  renderVolumes(session);
}

export function renderSaveState({ pendingCount, error, isExpired }) {
  getElement("save-state").textContent = error ? "Not saved" : pendingCount ? "Saving…" : "Saved";
  setText("save-error", error ? `${error} This browser keeps your unsaved changes until the server stores them.` : "");
  if (isExpired && !getElement("expired").open) getElement("expired").showModal();
}

/** Show a modal question. Resolves to false only if the user chooses to discard the change. */
export function askToKeepChange(message, keepTitle) {
  const dialog = getElement("question");
  getElement("question-text").textContent = message;
  getElement("question-keep").textContent = keepTitle;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => (dialog.returnValue ? resolve(dialog.returnValue === "keep") : dialog.showModal());
  });
}
