import { expect, test } from "vitest";
import { piecesOf, tokensOf } from "./pieces.js";

/** Each token has the probability 0.5, and itself as its only alternative. */
function split(text: string, tokens: string[], offsets: number[]) {
  const logprob = Math.log(0.5);
  const logprobs = {
    tokens,
    token_logprobs: tokens.map(() => logprob),
    top_logprobs: tokens.map((token) => ({ [token]: logprob })),
    text_offset: offsets,
  };
  return piecesOf(text, tokensOf(logprobs)).map((piece) => {
    return [piece.text, piece.probability, piece.alternatives![0]!.token];
  });
}

test("the bytes of one character are one piece, and offsets count code points", () => {
  expect(split("🦢a", ["\\xf0\\x9f", "\\xa6", "\\xa2", "a"], [0, 1, 1, 1])).toEqual([
    ["🦢", 0.125, "\\xf0\\x9f"],
    ["a", 0.5, "a"],
  ]);
});

test("a stop text may end the text inside a token", () => {
  expect(split("to me", ["to", " meet"], [0, 2])).toEqual([
    ["to", 0.5, "to"],
    [" me", 0.5, " meet"],
  ]);
});

test("half a character at the end changes no other piece", () => {
  expect(split("a", ["a", "\\xe4", "\\xbd"], [0, 1, 2])).toEqual([["a", 0.5, "a"]]);
});
