// A completion's text, divided among its tokens. Chunks do not show that division: the engine holds
// back whatever may begin a stop text, and then sends several tokens, or part of one, at once.
import type { CompletionLogprobs } from "rwkv-web";

/** A token that the model might have written in some place. */
export interface Alternative {
  token: string;
  probability: number;
}

/** A token, or the several that spell one character. The alternatives are then the first one's. */
export interface Piece {
  text: string;
  probability?: number;
  alternatives?: Alternative[];
}

export interface Token {
  /** Where it starts in the text, in code points. */
  offset: number;
  continuesCharacter: boolean;
  probability: number;
  alternatives: Alternative[];
}

/** The engine spells a byte that is no whole character as `\xNN`. These do not start one. */
const CONTINUATION_BYTE = /^\\x[89ab]/;

export function tokensOf(logprobs: CompletionLogprobs): Token[] {
  return logprobs.tokens.map((spelling, index) => ({
    offset: logprobs.text_offset[index]!,
    continuesCharacter: CONTINUATION_BYTE.test(spelling),
    probability: Math.exp(logprobs.token_logprobs[index]!),
    alternatives: Object.entries(logprobs.top_logprobs[index]!)
      .map(([token, logprob]) => ({ token, probability: Math.exp(logprob) }))
      .sort((a, b) => b.probability - a.probability),
  }));
}

/** The text's pieces. With no tokens it is one piece. A token whose text is still to come has none. */
export function piecesOf(text: string, tokens: readonly Token[]): Piece[] {
  if (tokens.length === 0) return text === "" ? [] : [{ text }];
  const characters = [...text];
  const pieces: Required<Piece>[] = [];
  for (const [index, token] of tokens.entries()) {
    const { offset, probability, alternatives } = token;
    const own = characters.slice(offset, tokens[index + 1]?.offset).join("");
    const previous = pieces.at(-1);
    if (token.continuesCharacter && previous) {
      previous.text += own;
      previous.probability *= probability;
    } else {
      pieces.push({ text: own, probability, alternatives });
    }
  }
  return pieces.filter((piece) => piece.text !== "");
}
