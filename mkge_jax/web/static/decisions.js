// This tab's copy of the decisions. The server keeps them, and a row shows one only once the server has saved it.

import { content, element, get, granted, post } from "./common.js";
import { notify } from "./notices.js";

const KEEPALIVE_BYTES = 16_000;
const reverts = [];
let byKey = new Map(), turn = Promise.resolve();

/** The last answer of `/api/decisions`. */
export let review;

/** A pair is the same in either order. */
export const keyOf = (about) => JSON.stringify(about.length === 2 ? about.toSorted() : about);
export const decisionOn = (about) => byKey.get(keyOf(about));
export const changesGraph = ({ action }) => action !== "keep" && action !== "separate";

/** One request at a time, so that they take effect in the order in which they were made. */
function inTurn(work) {
  const done = turn.then(work);
  turn = done.catch(() => {});
  return done;
}

function take(answer) {
  review = answer;
  byKey = new Map(review.decisions.map((decision) => [keyOf(decision.about), decision]));
  dispatchEvent(new Event("decisions"));
}

export const loadDecisions = () => inTurn(async () => take(await content(get("api/decisions"))));

/** Whether the decisions differ from this tab's copy, once its own changes are through. */
export const isBehind = (status) => inTurn(() => status.review !== review?.status.review);

/** Returns the decisions that would put things back, or nothing if it has failed. */
async function save(graph, decisions) {
  const before = decisions.map(({ about }) => decisionOn(about) ?? { action: null, about });
  const body = JSON.stringify({ graph, decisions });
  try {
    take(await content(post("api/decide", body, { keepalive: body.length < KEEPALIVE_BYTES })));
    return before;
  } catch (error) {
    notify("saving", `A decision was not saved. ${error.message}`, "bad");
  }
}

let graphShown;

/** Says which graph the rows on the page come from. The server refuses decisions once it has another. */
export function startReview(graph) {
  graphShown = graph;
  reverts.length = 0;
}

export const undoing = (decisions) => decisions.map(({ about }) => ({ action: null, about }));

/** `choices()` gives the decisions, each with `action` and `about`. It is called once earlier ones have been saved. */
export function decide(choices) {
  const graph = graphShown;
  return inTurn(async () => {
    const decisions = choices(), before = decisions.length && (await save(graph, decisions));
    if (before) reverts.push(before);
  });
}

/** Takes back this tab's last change, and returns the decisions that it has put back. */
export function revert() {
  return inTurn(async () => (reverts.length && (await save(graphShown, reverts.at(-1))) ? reverts.pop() : []));
}

export function download() {
  return inTurn(async () => {
    const response = await granted(get("api/download", { graph: graphShown }));
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download: response.headers.get("Content-Disposition").split('"')[1] }).click();
    URL.revokeObjectURL(href);
  }).catch((error) => notify("saving", error.message, "bad"));
}
