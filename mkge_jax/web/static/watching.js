// Follows the server: a new model, another tab's decisions, and whether it answers at all.

import { forgetAnswers } from "./asking.js";
import { content, get } from "./common.js";
import { isBehind, loadDecisions, review, startReview } from "./decisions.js";
import { place, refresh } from "./navigation.js";
import { dismiss, notify } from "./notices.js";
import { counted } from "./pieces.js";

const POLL_MS = 1500;
const NEW_MODEL = {
  loading: ["A new model is loading. The earlier one answers until it is ready."],
  failed: ["The new model could not be loaded, so the earlier one still answers. The server's log says why.", "bad"],
};
let last, isDown = false;

/** Whether another tab has changed them. If they cannot be read, the rest of the page still works. */
async function followDecisions(status, isNewModel) {
  if (!isNewModel && (status.review === last.review || !(await isBehind(status)))) return false;
  const before = JSON.stringify(review?.decisions);
  await loadDecisions().then(() => dismiss("decisions"), (error) => notify("decisions", error.message, "bad"));
  return JSON.stringify(review?.decisions) !== before;
}

function announceModel(before) {
  const setAside = review?.set_aside - before?.set_aside, cleared = before?.decisions.length - review?.decisions.length;
  let what = "";
  if (setAside > 0) what = ` It has another graph, so ${counted(setAside, "decision is", "decisions are")} set aside.`;
  else if (cleared > 0) what = ` ${counted(cleared, "decision is", "decisions are")} settled in it, and no longer listed.`;
  notify("model", `A new model has been loaded, and this page now shows it.${what}`);
}

async function check() {
  const status = await content(get("api/status")).catch(() => null), wasDown = isDown, before = review;
  isDown = !status;
  if (isDown && !wasDown) notify("server", "The server does not answer. This page will go on when it is back.", "bad");
  if (isDown) return;
  dismiss("server");
  const isNewModel = status.graph !== last?.graph || status.edition !== last.edition;
  const hasOtherDecisions = await followDecisions(status, isNewModel);
  if (isNewModel) {
    forgetAnswers();
    startReview(status.graph);
  }
  if (status.new_model !== last?.new_model) dismiss("model");
  if (last && (status.graph !== last.graph || status.edition > last.edition)) announceModel(before);
  if (status.new_model !== last?.new_model && status.new_model in NEW_MODEL) notify("model", ...NEW_MODEL[status.new_model]);
  const isStale = wasDown || (last && (isNewModel || (hasOtherDecisions && place()[0] === "decisions")));
  last = status;
  if (isStale) refresh();
}

/** Resolves after the first look. A hidden tab does not ask, and catches up when it is shown. */
export async function watch() {
  async function again() {
    if (!document.hidden) await check().catch(reportError);
    setTimeout(again, POLL_MS);
  }
  await check();
  setTimeout(again, POLL_MS);
}
