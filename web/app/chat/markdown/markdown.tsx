// Renders Markdown. Tokens become elements directly and no HTML is parsed, so tags in a reply are
// shown as text. No element that fetches anything is ever made: an image becomes a link.
import type { MarkedToken, Token, Tokens } from "marked";
import { type ComponentChildren, h } from "preact";
import { useErrorBoundary, useMemo } from "preact/hooks";
import { CopyButton, lazy } from "../../ui/index.js";
import { t } from "../strings.js";
import { lex } from "./lexer.js";
import type { MathToken } from "./tex.js";
import "./markdown.css";

const highlighting = lazy(() => import("./highlight.js"));
const maths = lazy(() => import("./maths.js"));

const CJK_CHARACTER = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}]/gu;
const MAX_CELL_MIN_WIDTH_EM = 8;

export function Markdown({ text }: { text: string }) {
  const blocks = useMemo(() => tryToLex(text), [text]);
  if (!blocks) return <div class="plain-text">{text}</div>;
  return blocks.map((token, index) => <Block key={index} token={token} />);
}

/** The blocks, or undefined if the lexer fails: thousands of nested quotes overflow its stack. */
function tryToLex(text: string): Token[] | undefined {
  try {
    return lex(text);
  } catch {
    return undefined;
  }
}

/** A paragraph, a list or the like. While a reply grows, only its last block is rendered again. */
function Block({ token }: { token: Token }) {
  const [failed] = useErrorBoundary();
  const rendered = useMemo(() => (failed ? null : renderToken(token)), [token.raw, failed]);
  return failed ? <div class="plain-text">{token.raw}</div> : rendered;
}

function renderTokens(tokens: Token[]): ComponentChildren {
  return tokens.map(renderToken);
}

function renderToken(anyToken: Token): ComponentChildren {
  const token = anyToken as MarkedToken | MathToken;
  switch (token.type) {
    case "space":
      return null;
    case "paragraph":
      return <p>{renderTokens(token.tokens)}</p>;
    case "heading": // The page has the only first-level heading.
      return h(`h${Math.min(token.depth + 1, 6)}`, null, renderTokens(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, null, renderTokens(token.tokens));
    case "hr":
    case "br":
      return h(token.type, null);
    case "list": {
      // Each item keeps the number that it was given.
      const items = token.items.map(({ raw, tokens }) => (
        <li value={token.ordered ? parseInt(raw) : undefined}>{renderTokens(tokens)}</li>
      ));
      return token.ordered ? <ol start={Number(token.start)}>{items}</ol> : <ul>{items}</ul>;
    }
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return <Table table={token} />;
    case "code":
      return <CodeBlock code={token.text} label={token.lang ?? ""} />;
    case "codespan":
      return <code>{token.text}</code>;
    case "math":
      return <Formula token={token} />;
    case "link":
      return <Link token={token}>{renderTokens(token.tokens)}</Link>;
    case "image":
      return (
        <Link token={token}>{token.text ? `[${t.image}: ${token.text}]` : `[${t.image}]`}</Link>
      );
    case "html":
      if (/^<br ?\/?>$/i.test(token.raw)) return <br />; // A table cell has no other line break.
      return token.block ? <p class="plain-text">{token.raw.trimEnd()}</p> : token.raw;
    case "text":
      return token.tokens ? renderTokens(token.tokens) : decodeEntities(token.text);
    case "escape":
      return token.text;
    default:
      return token.raw;
  }
}

/** Turns `&amp;` and the like into characters. The parser is given one entity and nothing else. */
function decodeEntities(text: string): string {
  return text.replace(
    /&#?\w+;/g,
    (entity) => new DOMParser().parseFromString(`<p>${entity}`, "text/html").body.textContent,
  );
}

/** A link to a web page or a mailbox. Anything else, such as `table[i](x)`, stays as written. */
function Link(props: { token: Tokens.Link | Tokens.Image; children: ComponentChildren }) {
  const { href, title, raw } = props.token;
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return <>{raw}</>;
  return (
    <a
      href={href}
      title={title ? `${title}\n${href}` : href}
      target="_blank"
      rel="noopener noreferrer"
    >
      {props.children}
    </a>
  );
}

function Table({ table }: { table: Tokens.Table }) {
  const cell = ({ header, align, text, tokens }: Tokens.TableCell) => {
    // Chinese may break after any character, and a narrow screen would leave one to a line.
    const cjkCharacters = text.match(CJK_CHARACTER)?.length ?? 0;
    const minWidth = `${Math.min(cjkCharacters, MAX_CELL_MIN_WIDTH_EM)}em`;
    return h(header ? "th" : "td", { style: { textAlign: align, minWidth } }, renderTokens(tokens));
  };
  return (
    <div class="table" role="group" aria-label={t.table} tabIndex={0}>
      <table>
        <thead>
          <tr>{table.header.map(cell)}</tr>
        </thead>
        <tbody>
          {table.rows.map((row) => (
            <tr>{row.map(cell)}</tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function CodeBlock({ code, label }: { code: string; label: string }) {
  const [language] = label.split(/\s/);
  const highlighted = language ? highlighting.value?.highlight(code, language) : undefined;
  return (
    <div class="code-block">
      <div class="row">
        <span class="grow truncate">{label}</span>
        <CopyButton text={code} label={t.copyCode} />
      </div>
      <pre tabIndex={0} dir="ltr">
        <code>{highlighted ?? code}</code>
      </pre>
    </div>
  );
}

/** A formula, shown as its source until KaTeX has been fetched. */
function Formula({ token }: { token: MathToken }) {
  const Typeset = maths.value?.Typeset;
  return Typeset ? <Typeset tex={token.text} display={token.display} /> : <>{token.raw}</>;
}
