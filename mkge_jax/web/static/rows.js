// The rows of a review: a suggestion, a doubtful fact, or two entities that may be one. Each offers its choices.

import { ask, described, model } from "./asking.js";
import { button, element, present, styled } from "./common.js";
import { decide, decisionOn, keyOf, undoing } from "./decisions.js";
import { card, chip, counted, link, paged, percent } from "./pieces.js";

const ROWS = 20;
const choicesOf = new WeakMap();

export const tripleOf = ({ head, relation, tail }) => [head, relation, tail];

/** A choice is taken if all its decisions are. A pair's order counts only for a merge. */
function isTaken({ decisions }) {
  return decisions.every(({ action, about }) => {
    const made = decisionOn(about);
    return made?.action === action && (action !== "merge" || made.about[0] === about[0]);
  });
}

/** The last that is taken, since a later choice may include an earlier one. */
const takenIn = (row) => choicesOf.get(row).findLast(isTaken);
export const isDecided = (row) => Boolean(takenIn(row));
export const choiceIn = (row, key) => choicesOf.get(row).find((choice) => choice.key === key);

/** Takes a choice in place of the row's present one. With none, it undoes that. */
export function choose(row, choice) {
  return decide(() => [...undoing(takenIn(row)?.decisions ?? []), ...(choice?.decisions ?? [])]);
}

function mark(row) {
  const taken = takenIn(row);
  row.dataset.taken = taken?.tone ?? "";
  for (const choice of choicesOf.get(row)) {
    choice.button.ariaPressed = choice === taken;
    choice.button.textContent = choice === taken ? choice.done : choice.label;
  }
  row.querySelector(".undo").disabled = !taken;
}

addEventListener("decisions", () => document.querySelectorAll(".row").forEach(mark));

function row({ subject, sureness, choices, details }) {
  const made = element("article", { className: "row", tabIndex: -1 });
  for (const choice of choices) {
    const properties = { className: choice.tone, title: `Key: ${choice.key}`, ariaKeyShortcuts: choice.key };
    choice.button = button("", () => choose(made, choice), properties);
  }
  const undo = button("Undo", () => (made.focus(), choose(made)), { className: "undo" });
  const verdict = styled("div", "verdict", styled("div", "standing", sureness, undo), choices.map((choice) => choice.button));
  made.append(styled("div", "subject", subject, details), verdict);
  made.dataset.key = keyOf(choices[0].decisions[0].about);
  choicesOf.set(made, choices);
  mark(made);
  return made;
}

const choice = (key, tone, label, done, ...decisions) => ({ key, tone, label, done, decisions });

function triple([head, relation, tail], named) {
  const isNumber = !model.relations.includes(relation) || !named.get(tail);
  return styled("div", "triple", chip(named.get(head)), styled("bdi", "relation", relation), isNumber ? styled("bdi", "value", tail) : chip(named.get(tail)));
}

function meter(value, className, ariaLabel) {
  return element("span", { className: `sureness ${className}`, title: ariaLabel }, element("meter", { value, ariaLabel }), percent(value));
}

/** Where the reasons came as `evidence` too, each entity in them is a link. */
function reasonList({ reasons = [], evidence = [] }) {
  const part = ({ text, entity }) => (entity === null ? text : link("", { entity }, element("bdi", {}, text)));
  const items = evidence.length ? evidence.map(({ kind, parts }) => styled("li", kind, parts.map(part))) : reasons.map((reason) => element("li", {}, reason));
  return items.length > 0 && styled("ul", "reasons", items);
}

export function suggestionRow(about, named, { confidence = null, ...why } = {}) {
  return row({
    subject: triple(about, named),
    sureness: confidence !== null && meter(confidence, "confidence", "Confidence"),
    choices: [choice("y", "good", "Accept", "Accepted", { action: "accept", about }), choice("n", "bad", "Reject", "Rejected", { action: "reject", about })],
    details: reasonList(why),
  });
}

export function factRow(about, named, { doubt, instead, ...why } = {}) {
  const withdrawal = { action: "withdraw", about };
  return row({
    subject: triple(about, named),
    sureness: doubt !== undefined && meter(doubt, "doubt", "How likely it is wrong"),
    choices: present([
      choice("y", "good", "Keep", "Kept", { action: "keep", about }),
      choice("n", "bad", "Withdraw", "Withdrawn", withdrawal),
      instead && choice("r", "bad", "Replace", "Replaced", withdrawal, { action: "accept", about: instead }),
    ]),
    details: [reasonList(why), instead && styled("div", "instead", styled("span", "muted", "Replace with"), triple(instead, named))],
  });
}

/** `about` is the entity that a merge ends, and then the one that stays. */
export function pairRow(about, named, { likelihood, ...why } = {}) {
  const cards = about.map((id) => card(named.get(id), present([id, named.get(id).kind, counted(named.get(id).fact_count, "fact")]).join(" · ")));
  return row({
    subject: styled("div", "pair", cards),
    sureness: likelihood !== undefined && meter(likelihood, "likelihood", "How likely they are one"),
    choices: [
      choice("r", "good", "Merge into first", "Merged into first", { action: "merge", about: about.toReversed() }),
      choice("y", "good", "Merge into second", "Merged into second", { action: "merge", about }),
      choice("n", "bad", "Not the same", "Not the same", { action: "separate", about }),
    ],
    details: reasonList(why),
  });
}

/** Rows for answers, a page at a time. Reasons are fetched for the page that is shown. */
export function suggestionRows(name, answers, first = ROWS) {
  async function load(start, count) {
    const page = answers.slice(start, start + count), queries = page.map(({ head, relation, tail }) => ({ head, relation, tail }));
    const [explained, named] = await Promise.all([
      ask("predict_many", { queries, top_k: 1, explain: true }),
      described(page.flatMap(({ head, tail }) => [head, tail])),
    ]);
    return page.map((answer, place) => suggestionRow(tripleOf(answer), named, { ...explained.answers[place][0], confidence: answer.confidence }));
  }
  return paged({ name, total: answers.length, first, step: ROWS, load });
}

/** Rows for any items, a page at a time. `rowOf(item, named)` may show the entities that `idsOf(item)` lists. */
export function rowsOf(name, items, idsOf, rowOf) {
  async function load(start, count) {
    const page = items.slice(start, start + count), named = await described(page.flatMap(idsOf));
    return page.map((item) => rowOf(item, named));
  }
  return paged({ name, total: items.length, first: ROWS, load });
}
