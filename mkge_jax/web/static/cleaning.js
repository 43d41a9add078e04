// The lists of what may be wrong in the graph. The server makes each once for a model.

import { lookUpFindings } from "./asking.js";
import { later, styled } from "./common.js";
import { keyHints } from "./keyboard.js";
import { counted, entitle, heading, note } from "./pieces.js";
import { tabs } from "./review.js";
import { pairRow, rowsOf } from "./rows.js";

const WAITING = "Working this out, once for this model. On a large graph it takes minutes, and you can use the other pages meanwhile.";

const moreNote = ({ is_cut }) => is_cut && note("There may be more. They move up once decisions on these have been applied.");

async function pairs() {
  const answer = await lookUpFindings("duplicates"), { rows } = answer, pair = ({ id, into }) => [id, into];
  if (!rows.length) return note("No two entities look like one.");
  return [
    heading(counted(rows.length, "pair")),
    keyHints({ y: "merge into second", r: "merge into first", n: "not the same" }),
    await rowsOf("duplicates", rows, pair, (row, named) => pairRow(pair(row), named, row)),
    moreNote(answer),
  ];
}

export function duplicates() {
  entitle("Duplicates");
  const advice = note("Entities that may be one, the likeliest first. After a merge, the one that stays has the facts of both.");
  return [tabs(), styled("section", "panel", advice), styled("section", "panel", later(pairs(), WAITING))];
}
