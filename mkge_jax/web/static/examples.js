// A request for each route of the OpenAPI page, made from facts of the model that is being served.

import { content, get } from "./common.js";

const describe = (entity) => content(get("api/entity", { entity, per_relation: 1 }));

/** By the route's last word. None of them changes anything. */
export async function exampleRequests() {
  const [model, { graph }] = await Promise.all([content(get("api/model")), content(get("api/status"))]);
  // A well-connected entity is often a value, such as a colour. The head of one of its facts is then the thing to ask about.
  const hub = await describe(model.examples[0].entity), [largest] = hub.facts.toSorted((a, b) => b.count - a.count);
  const { entity, name, description, facts } = largest.is_head ? hub : await describe(largest.others[0].entity);
  const { relation } = largest, stated = facts.find((group) => group.is_head && group.relation === relation);
  const tail = stated.others[0].entity, text = name || entity;
  const linkOf = (group) => ({ relation: group.relation, [group.is_head ? "tail" : "head"]: group.others[0].entity });
  const links = facts.filter((group) => group !== stated).slice(0, 2).map(linkOf);
  const known = { top_k: 3, include_known: true };
  const newcomer = model.reads_text ? { text: description ? `${text}: ${description}` : text, links } : { links: links.length ? links : [linkOf(stated)] };
  return {
    predict: { head: entity, relation, ...known },
    predict_many: { queries: [{ head: entity, relation }, { relation, tail }], ...known },
    explain: { head: entity, relation, tail },
    suggestions: { entity, top_k: 3 },
    missing_facts: { relation, top_k: 3 },
    search: { text, top_k: 3 },
    new_entity: { ...newcomer, relation, top_k: 3 },
    entity: { entity, per_relation: 3 },
    open_queries: { entity },
    facts: { entity: tail, relation, is_head: false, top_k: 3 },
    entities: { entities: [entity, tail] },
    names: { text, top_k: 3 },
    picture: { entity },
    decide: { graph, decisions: [] },
  };
}
