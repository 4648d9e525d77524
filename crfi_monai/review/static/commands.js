// Every command with its keys. The toolbar's buttons and the help dialog are derived from this list.

import { clamp, PLANES } from "./slices.js";

const ZOOM_FACTOR = 1.25;
const WINDOW_STEP_PIXELS = 25;
const KEY_SYMBOLS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };

/** Return the commands by ID. Only one that `repeats` runs again while its key is held. */
function createCommands(app) {
  const { settings } = app;
  const onView = (action) => () => app.session?.scan && action(app.session);
  const onEdit = (action) => () => app.prepareEdit() && action(app.session);
  const createToggle = (setting) => ({
    run: () => app.updateSettings({ [setting]: !settings[setting] }),
    isActive: () => settings[setting],
  });
  const createTool = (tool) => ({
    run: () => app.updateSettings({ tool, showsGrid: false }),
    isActive: () => settings.tool === tool,
  });
  const createRepeating = (run) => ({ run, repeats: true });
  const createSliceStep = (step) => createRepeating(onView((session) => session.stepSlice(PLANES.axial, step)));
  const createZoom = (factor) => createRepeating(onView((session) => session.zoom(factor)));
  const createWindowStep = (x, y) =>
    createRepeating(onView((session) => session.adjustWindow(x * WINDOW_STEP_PIXELS, y * WINDOW_STEP_PIXELS)));
  const createBrushStep = (step) =>
    createRepeating(() => app.updateSettings({ brushDiameterMm: clamp(settings.brushDiameterMm + step, 1, 40) }));
  const createFocus = (id) => ({ run: () => document.getElementById(id).focus() });
  return {
    accept: {
      keys: ["A"],
      title: "Accept, and open the next case",
      run: () => app.rateCase("accepted"),
      isEnabled: () => Boolean(app.session?.scan),
    },
    reject: { keys: ["R"], title: "Reject, and open the next case", run: () => app.rateCase("rejected") },
    unreview: { keys: ["U"], title: "Mark as unreviewed", run: () => app.rateCase("unreviewed") },
    comment: { keys: ["C"], title: "Write a comment (Enter ends it)", ...createFocus("comment") },
    next: { keys: ["ArrowRight"], title: "Next case", run: () => app.openAdjacentCase(1) },
    previous: { keys: ["ArrowLeft"], title: "Previous case", run: () => app.openAdjacentCase(-1) },
    nextUnreviewed: { keys: ["N"], title: "Next unreviewed case", run: () => app.openUnreviewedCase() },
    search: { keys: ["/"], title: "Search names and comments", ...createFocus("search") },
    sliceUp: { keys: ["ArrowUp"], title: "Next slice towards the base", ...createSliceStep(1) },
    sliceDown: { keys: ["ArrowDown"], title: "Next slice towards the apex", ...createSliceStep(-1) },
    grid: { keys: ["G"], title: "Show all axial slices", ...createToggle("showsGrid") },
    contours: { keys: ["H"], title: "Hide or show the contours", ...createToggle("showsContours") },
    model: { keys: ["M"], title: "Show the model's mask", ...createToggle("showsModelMask") },
    zoomIn: { keys: ["+", "="], title: "Zoom in", ...createZoom(ZOOM_FACTOR) },
    zoomOut: { keys: ["-"], title: "Zoom out", ...createZoom(1 / ZOOM_FACTOR) },
    resetView: { keys: ["F"], title: "Fit the view to the gland", run: onView((session) => session.resetView()) },
    wholeScan: { keys: ["W"], title: "Show the whole scan", run: onView((session) => session.showWholeScan()) },
    levelDown: { keys: ["Shift+ArrowUp"], title: "Lower the level (brighter)", ...createWindowStep(0, -1) },
    levelUp: { keys: ["Shift+ArrowDown"], title: "Raise the level (darker)", ...createWindowStep(0, 1) },
    narrow: { keys: ["Shift+ArrowLeft"], title: "Narrow the window", ...createWindowStep(-1, 0) },
    widen: { keys: ["Shift+ArrowRight"], title: "Widen the window", ...createWindowStep(1, 0) },
    navigate: { keys: ["V", "Escape"], title: "Navigate by clicking", ...createTool("navigate") },
    click: { keys: ["K"], title: "Correct with the click network", ...createTool("click") },
    brush: { keys: ["B"], title: "Correct with the brush", ...createTool("brush") },
    smallerBrush: { keys: ["["], title: "Smaller brush", ...createBrushStep(-1) },
    largerBrush: { keys: ["]"], title: "Larger brush", ...createBrushStep(1) },
    clear: {
      keys: ["Delete", "Backspace"],
      title: "Clear this axial slice",
      run: onEdit((session) => session.clearAxialSlice()),
    },
    undo: {
      keys: ["Ctrl+Z"],
      title: "Undo",
      run: onEdit((session) => session.undoEdit()),
      isEnabled: () => app.session?.canUndo,
    },
    redo: {
      keys: ["Ctrl+Shift+Z", "Ctrl+Y"],
      title: "Redo",
      run: onEdit((session) => session.redoEdit()),
      isEnabled: () => app.session?.canRedo,
    },
    restore: {
      keys: ["Shift+M"],
      title: "Restore the model's mask",
      run: onEdit((session) => session.commitMask(session.modelRuns)),
      isEnabled: () => app.session?.isEdited,
    },
    help: { keys: ["?"], title: "List the keys", run: () => document.getElementById("help").showModal() },
  };
}

/** Return the key's name in the notation of `createCommands`. Shift is omitted for symbols, which may need it. */
function getKeyName({ key, ctrlKey, metaKey, shiftKey, altKey }) {
  const isSymbol = /^[^a-z]$/i.test(key);
  // Some keyboard layouts type symbols such as [ with AltGr, which Windows reports as Ctrl+Alt.
  if (isSymbol && altKey) return key;
  const modifiers = [(ctrlKey || metaKey) && "Ctrl", altKey && "Alt", shiftKey && !isSymbol && "Shift"];
  return [...modifiers.filter(Boolean), key.length === 1 ? key.toUpperCase() : key].join("+");
}

const formatKeys = (keys) => keys.map((key) => key.replace(/Arrow\w+/, (name) => KEY_SYMBOLS[name])).join(", ");

/** Bind the keyboard and the `data-command` buttons, and return the function that updates the buttons' states. */
export function bindCommands(app) {
  const commands = createCommands(app);
  const runCommand = (command) => {
    if (!command.isEnabled || command.isEnabled()) command.run();
    app.requestRender();
  };
  addEventListener("keydown", (event) => {
    if (document.querySelector("dialog[open]") || event.isComposing) return;
    const keyName = getKeyName(event);
    if (event.target.matches("input[type=search], textarea, select")) {
      if (keyName !== "Escape" && keyName !== "Enter") return;
      event.preventDefault();
      event.target.blur();
      return;
    }
    if (/^\d$/.test(keyName)) app.selectLabel(Number(keyName));
    const command = Object.values(commands).find(({ keys }) => keys.includes(keyName));
    if (!command) return;
    event.preventDefault();
    if (!event.repeat || command.repeats) runCommand(command);
  });
  for (const { keys, title } of Object.values(commands)) {
    const row = document.getElementById("keys").appendChild(document.createElement("div"));
    row.append(Object.assign(document.createElement("kbd"), { textContent: formatKeys(keys) }), title);
  }
  const buttons = [...document.querySelectorAll("[data-command]")]
    .map((button) => [button, commands[button.dataset.command]]);
  for (const [button, command] of buttons) {
    button.title = `${command.title} (${formatKeys(command.keys)})`;
    button.addEventListener("click", () => runCommand(command));
  }
  return () => {
    for (const [button, { isActive, isEnabled }] of buttons) {
      if (isActive) button.setAttribute("aria-pressed", isActive());
      if (isEnabled) button.disabled = !isEnabled();
    }
  };
}
