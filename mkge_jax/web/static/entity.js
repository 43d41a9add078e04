// The view of an entity: its facts, and suggestions for it.

import { ask, lookUp, model } from "./asking.js";
import { element, failure, later, styled } from "./common.js";
import { nameCards } from "./finding.js";
import { keyHints } from "./keyboard.js";
import { amend } from "./navigation.js";
import { chip, entitle, heading, nameOf, note, number, paged, panel, picture } from "./pieces.js";
import { suggestionRows } from "./rows.js";

const FACTS = 30, MORE_FACTS = 500, SUGGESTIONS = 100, FIRST_SUGGESTIONS = 8;

/** Words for an entity's place in a relation. */
const role = ({ relation, is_head }) => (is_head ? `${relation} →` : `← ${relation}`);

async function facts({ entity, facts, numbers }) {
  async function group(own) {
    const { relation, is_head, count, others } = own;
    const load = async (start, top_k) => (start ? (await lookUp("facts", { entity, relation, is_head, start, top_k })).others : others).map(chip);
    const chips = await paged({ name: `facts ${is_head} ${relation}`, total: count, first: FACTS, step: MORE_FACTS, className: "chips", load });
    return [element("h3", {}, role(own), count > FACTS && ` (${number(count)})`), chips];
  }
  const values = Object.entries(numbers).map(([name, value]) => [element("h3", {}, name), element("p", {}, String(value))]);
  const parts = [...(await Promise.all(facts.map(group))), ...values];
  return parts.length ? parts : note("The data has no facts about it.");
}

async function suggestions(entity, own) {
  const narrowed = own && { relation: own.relation, end: own.is_head ? "head" : "tail" };
  const { answers } = await ask("suggestions", { entity, ...narrowed, top_k: SUGGESTIONS, min_confidence: model.worth_a_look, explain: false });
  if (!answers.length) return note("No missing fact is likely enough to be worth a look.");
  return [
    await suggestionRows(`suggestions ${own ? role(own) : ""}`, answers, FIRST_SUGGESTIONS),
    answers.length === SUGGESTIONS && note(`These are the ${SUGGESTIONS} likeliest. Others move up once decisions on these have been applied.`),
    keyHints({ y: "accept", n: "reject" }),
  ];
}

async function suggestionPanel({ entity }, chosen) {
  const roles = (await lookUp("open_queries", { entity })).map(({ head, relation }) => ({ relation, is_head: head !== null }));
  const options = roles.map((own) => new Option(role(own), role(own), false, role(own) === chosen));
  const list = element("div", {}), fill = () => list.replaceChildren(later(suggestions(entity, roles[menu.selectedIndex - 1])));
  const onchange = () => {
    amend({ role: menu.value });
    fill();
  };
  const menu = element("select", { id: "role", ariaLabel: "Relation", onchange }, new Option("any relation", ""), options);
  fill();
  return styled("section", "panel", heading("Suggestions", menu), list);
}

export async function entity({ id = "", role }) {
  entitle(id);
  let about;
  try {
    about = await lookUp("entity", { entity: id, per_relation: FACTS });
  } catch (error) {
    if (error.status !== 400) throw error;
    return [failure(new Error(`No entity has the id “${id}”.`)), panel("By name", later(nameCards(id)))];
  }
  entitle(about.qualifier ? `${nameOf(about)} (${about.qualifier})` : nameOf(about));
  const words = element(
    "div",
    {},
    element("h1", { dir: "auto" }, nameOf(about)),
    element("p", { dir: "auto" }, about.description),
    note(element("code", {}, about.entity), about.kind && styled("span", "tag", about.kind)),
  );
  const factPanel = styled("section", "panel facts", element("h2", {}, "Facts"), later(facts(about)));
  return [styled("div", "hero", picture(about), words), styled("div", "columns", factPanel, await suggestionPanel(about, role))];
}
