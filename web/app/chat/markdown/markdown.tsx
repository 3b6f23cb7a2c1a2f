// Tokens become elements directly. No HTML is parsed, so markup in a reply is shown as text,
// and no element that fetches anything is ever made: an image becomes a link.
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

const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}]/gu;

export function Markdown({ text }: { text: string }) {
  const blocks = useMemo(() => lexOrGiveUp(text), [text]);
  if (!blocks) return <div class="plain-text">{text}</div>;
  return blocks.map((token, index) => <Block key={index} token={token} />);
}

/** Thousands of nested quotes overflow the lexer's stack. */
function lexOrGiveUp(text: string): Token[] | undefined {
  try {
    return lex(text);
  } catch {
    return undefined;
  }
}

/** While a reply grows, only its last block changes, and only that one is drawn again. */
function Block({ token }: { token: Token }) {
  const [failed] = useErrorBoundary();
  const drawn = useMemo(() => (failed ? null : draw(token)), [token.raw, failed]);
  return failed ? <div class="plain-text">{token.raw}</div> : drawn;
}

function drawAll(tokens: Token[]): ComponentChildren {
  return tokens.map(draw);
}

function draw(any: Token): ComponentChildren {
  const token = any as MarkedToken | MathToken;
  switch (token.type) {
    case "space":
      return null;
    case "paragraph":
      return <p>{drawAll(token.tokens)}</p>;
    case "heading": // The page has the only first-level heading.
      return h(`h${Math.min(token.depth + 1, 6)}`, null, drawAll(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, null, drawAll(token.tokens));
    case "hr":
    case "br":
      return h(token.type, null);
    case "list": {
      // Each item keeps the number that it was given.
      const items = token.items.map(({ raw, tokens }) => (
        <li value={token.ordered ? parseInt(raw) : undefined}>{drawAll(tokens)}</li>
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
      return <Link token={token}>{drawAll(token.tokens)}</Link>;
    case "image":
      return <Link token={token}>{`[${t.image}${token.text && `: ${token.text}`}]`}</Link>;
    case "html":
      if (/^<br ?\/?>$/i.test(token.raw)) return <br />; // A table cell has no other line break.
      return token.block ? <p class="plain-text">{token.raw.trimEnd()}</p> : token.raw;
    case "text":
      return token.tokens ? drawAll(token.tokens) : decodeEntities(token.text);
    case "escape":
      return token.text;
    default:
      return token.raw;
  }
}

function decodeEntities(text: string): string {
  return text.replace(
    /&#?\w+;/g,
    (entity) => new DOMParser().parseFromString(`<p>${entity}`, "text/html").body.textContent,
  );
}

/** What leads to no web page or mailbox, as `table[i](x)` does not, stays as it was written. */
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
    const minWidth = `${Math.min(text.match(UNSPACED)?.length ?? 0, 8)}em`;
    return h(header ? "th" : "td", { style: { textAlign: align, minWidth } }, drawAll(tokens));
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

function Formula({ token }: { token: MathToken }) {
  const Typeset = maths.value?.Typeset;
  return Typeset ? <Typeset tex={token.text} display={token.display} /> : <>{token.raw}</>;
}
