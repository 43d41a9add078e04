// The review of a relation's missing facts, and the tabs that lead to the other lists.

import { ask, model } from "./asking.js";
import { button, element, later, styled } from "./common.js";
import { decide, revert } from "./decisions.js";
import { keyHints } from "./keyboard.js";
import { address, go, place } from "./navigation.js";
import { counted, entitle, field, heading, note, number, percent } from "./pieces.js";
import { choiceIn, isDecided, suggestionRows } from "./rows.js";

const LISTED = 1000, USUAL_LEAST = 50;
const TABS = { review: "Missing facts", doubts: "Doubtful facts", duplicates: "Duplicates", decisions: "Decisions" };

const lowest = () => Math.round(100 * model.worth_a_look);

export function tabs() {
  const tab = ([view, title]) => element("a", { href: address(view), ariaCurrent: view === place()[0] ? "page" : null }, title);
  return element("nav", { className: "tabs", ariaLabel: "Review" }, Object.entries(TABS).map(tab));
}

function acceptShown() {
  const rows = [...document.querySelectorAll(".row")];
  decide(() => rows.filter((row) => !isDecided(row)).flatMap((row) => choiceIn(row, "y").decisions));
}

async function missingFacts(relation, least) {
  const { answers } = await ask("missing_facts", { relation, top_k: LISTED, min_confidence: model.worth_a_look });
  const likely = answers.filter(({ confidence }) => confidence === null || confidence >= least / 100);
  if (!likely.length) {
    if (!answers.length) return note(`No missing fact of ${relation} is likely enough to be worth a look.`);
    const all = element("a", { href: address("review", { relation, least: lowest() }) }, `List the ${counted(answers.length, "less likely one")}.`);
    return note(`No missing fact of ${relation} has a confidence of ${least}%. The likeliest has ${percent(answers[0].confidence)}. `, all);
  }
  const isCut = likely.length === LISTED;
  return [
    heading(
      isCut ? `The ${number(LISTED)} likeliest` : counted(likely.length, "missing fact"),
      button("Accept the undecided rows below", acceptShown, { id: "accept-all" }),
      button("Take back the last step", revert, { id: "revert" }),
    ),
    keyHints({ y: "accept", n: "reject" }),
    await suggestionRows("missing", likely),
    isCut && note("There are more. They move up once decisions on these have been applied."),
  ];
}

export function missing({ relation, least }) {
  entitle(relation ? `Missing facts of ${relation}` : "Missing facts");
  least = Math.min(Math.max(Number.isFinite(parseFloat(least)) ? parseFloat(least) : USUAL_LEAST, lowest()), 100);
  const menu = element("select", { id: "relation" }, model.relations.map((own) => new Option(own, own, false, own === relation)));
  const limit = element("input", { id: "least", type: "number", min: lowest(), max: 100, step: "any", value: least, required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    go(address("review", { relation: menu.value, least: limit.value }));
  };
  const controls = [field("Relation", menu), model.has_confidence && field("Least confidence, %", limit)];
  const form = element("form", { className: "controls", onsubmit }, controls, element("button", { id: "list", className: "primary" }, "List"));
  const list = () =>
    model.relations.includes(relation) ? later(missingFacts(relation, least), "Looking through the graph…") : note(`This graph has no relation “${relation}”.`);
  return [
    tabs(),
    styled("section", "panel", form, note("Facts that the data probably lacks. Accept the true ones and reject the false ones.")),
    relation && styled("section", "panel", list()),
  ];
}
