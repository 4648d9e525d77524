// Saves changes in order, and keeps each one in localStorage until the server has stored it.
//
// A change is {name, sessionId, field, value, base}, where `base` is the snapshot of the case that the user saw.
// Each tab stores its queue under its own key and holds the Web Lock of that name. When a tab closes or its token
// expires, another tab on the same results directory acquires the lock and takes over the queue.

import { fetchCase, saveField } from "./api.js";
import { areRunsEqual, mergeRuns } from "./masks.js";
import { createSnapshot } from "./session.js";

const RETRY_INTERVAL_MS = 1000;
const [FORBIDDEN, CONFLICT] = [403, 409];

/** Whether `snapshot` has `value` in `field`. A status counts only together with the `mask` that it rates. */
function hasValue(snapshot, field, value, mask) {
  if (field === "comment") return snapshot.comment === value;
  if (field === "mask") return areRunsEqual(snapshot.mask ?? [], value);
  const isSameStatus = [snapshot.status, value].every((status) => ["accepted", "corrected"].includes(status));
  return (isSameStatus || snapshot.status === value) && areRunsEqual(snapshot.mask ?? [], mask ?? []);
}

function haveSameBase(first, second) {
  return first.sessionId === second.sessionId && first.base.revision === second.base.revision;
}

function mergeValue({ field, value, base }, saved) {
  if (field === "mask") return mergeRuns(base.mask, value, saved.mask);
  if (field === "comment") return [saved.comment, value].filter(Boolean).join("\n");
  return value;
}

export class Outbox {
  #queue = [];
  #isSending = false;
  #releaseLock = null;
  #watchedKeys = new Set();
  /** The reason why the first change is not saved yet, or null. */
  error = null;
  isExpired = false;

  /**
   * @param directoryId identifies the results directory.
   * @param listener has `onSaved(summary, change)`, `onQueueChanged()`, and `confirmMerge(change, summary)` and
   *   `confirmRetry(change, message)`, which resolve to false to discard the change.
   */
  constructor(directoryId, listener) {
    this.keyPrefix = `crfi-review-1:${directoryId}:`;
    this.key = this.keyPrefix + crypto.randomUUID();
    this.listener = listener;
    navigator.locks.request(this.key, () => new Promise((resolve) => (this.#releaseLock = resolve)));
    for (const key of Object.keys(localStorage)) this.#adoptQueue(key);
    addEventListener("storage", ({ key }) => key && this.#adoptQueue(key));
  }

  get pendingCount() {
    return this.#queue.length;
  }

  hasPendingChanges(name) {
    return this.#queue.some((change) => change.name === name);
  }

  enqueue(change) {
    const last = this.#queue.at(-1);
    // The first change may have reached the server, so only later ones are coalesced.
    if (this.#queue.length > 1 && last.field === change.field && haveSameBase(last, change)) last.value = change.value;
    else this.#queue.push(change);
    this.#sendQueue();
    this.#persistQueue();
  }

  #adoptQueue(key) {
    if (!key.startsWith(this.keyPrefix) || this.#watchedKeys.has(key)) return;
    this.#watchedKeys.add(key);
    navigator.locks.request(key, () => {
      if (this.isExpired) return;
      this.#queue.push(...JSON.parse(localStorage.getItem(key) ?? "[]"));
      this.#persistQueue();
      localStorage.removeItem(key);
      this.#sendQueue();
    });
  }

  #persistQueue() {
    this.listener.onQueueChanged();
    try {
      if (this.#queue.length) localStorage.setItem(this.key, JSON.stringify(this.#queue));
      else localStorage.removeItem(this.key);
    } catch (error) {
      // An exceeded storage quota must not stop the queue from being sent.
      reportError(error);
    }
  }

  async #sendQueue() {
    if (this.#isSending) return;
    this.#isSending = true;
    while (this.#queue.length && !this.isExpired) {
      const [change] = this.#queue;
      try {
        await this.#sendChange(change);
      } catch (error) {
        if (await this.#shouldKeepChange(change, error)) continue;
        // The later changes assume the discarded one. No case has this revision, so they are treated as conflicts.
        this.#rebaseLaterChanges(change, -1);
      }
      this.error = null;
      this.#queue.shift();
      this.#persistQueue();
    }
    this.#isSending = false;
  }

  async #shouldKeepChange(change, error) {
    this.error = error.message;
    this.isExpired = error.status === FORBIDDEN;
    this.listener.onQueueChanged();
    if (this.isExpired) {
      this.#releaseLock();
    } else if (error.status === 0 || error.status === CONFLICT) {
      await new Promise((resolve) => setTimeout(resolve, RETRY_INTERVAL_MS));
    } else {
      return this.listener.confirmRetry(change, error.message);
    }
    return true;
  }

  async #sendChange(change) {
    try {
      this.#acknowledgeChange(change, await saveField(change.name, change.base.revision, change.field, change.value));
    } catch (error) {
      if (error.status !== CONFLICT) throw error;
      await this.#resolveConflict(change);
    }
  }

  #acknowledgeChange(change, summary) {
    this.#rebaseLaterChanges(change, summary.revision);
    this.listener.onSaved(summary, change);
  }

  #rebaseLaterChanges(change, revision) {
    for (const later of this.#queue.slice(1)) {
      if (haveSameBase(later, change)) later.base = { ...later.base, revision };
    }
  }

  /** Save `change` although the case's revision has changed. The user decides if both changed the same field. */
  async #resolveConflict(change) {
    const { name, field, base } = change;
    const detail = await fetchCase(name);
    const saved = createSnapshot(detail);
    let { summary } = detail;
    if (saved.scanId !== base.scanId) throw new Error(`${name} now refers to another scan.`);
    const isSaved = hasValue(saved, field, change.value, base.mask);
    const expected = { ...base, [field]: change.value };
    // An earlier attempt succeeded and its response was lost, so the user has seen everything that is saved.
    if (isSaved && ["mask", "comment"].every((other) => hasValue(saved, other, expected[other] ?? []))) {
      return this.#acknowledgeChange(change, summary);
    }
    if (!isSaved) {
      if (hasValue(saved, field, base[field], base.mask)) {
        summary = await saveField(name, saved.revision, field, change.value);
      } else if (await this.listener.confirmMerge(change, summary)) {
        summary = await saveField(name, saved.revision, field, mergeValue(change, saved));
      }
    }
    this.listener.onSaved(summary, null);
  }
}
