// Tokens become elements directly. No HTML is parsed, so markup in a reply is shown as text,
// and no element that fetches anything is ever made: an image becomes a link.
import type { MarkedToken, Token, Tokens } from "marked";
import { type ComponentChildren, h } from "preact";
import { useErrorBoundary, useMemo } from "preact/hooks";
import { CopyButton, lazy } from "../../ui/index.js";
import { t } from "../strings.js";
import { lex, type MathToken } from "./lexer.js";
import "./markdown.css";

const highlighting = lazy(() => import("./highlight.js"));
const maths = lazy(() => import("./maths.js"));

export function Markdown({ text }: { text: string }) {
  const blocks = useMemo(() => lexOrGiveUp(text), [text]);
  if (!blocks) return <div class="plain-text">{text}</div>;
  const definitions = blocks.filter(({ type }) => type === "def").map(({ raw }) => raw);
  return blocks.map((token, index) => (
    <Block key={index} token={token} links={definitions.join()} />
  ));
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
function Block({ token, links }: { token: Token; links: string }) {
  const [failed] = useErrorBoundary();
  const drawn = useMemo(() => (failed ? null : draw(token)), [token.raw, links, failed]);
  return failed ? <div class="plain-text">{token.raw}</div> : drawn;
}

function drawAll(tokens: Token[]): ComponentChildren {
  return tokens.map(draw);
}

function draw(any: Token): ComponentChildren {
  const token = any as MarkedToken | MathToken;
  switch (token.type) {
    case "space":
    case "def":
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
      const items = token.items.map((item) => <li>{drawAll(item.tokens)}</li>);
      return token.ordered ? <ol start={Number(token.start)}>{items}</ol> : <ul>{items}</ul>;
    }
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return <Table table={token} />;
    case "code":
      return <CodeBlock code={token.text} language={token.lang?.split(/\s/)[0] ?? ""} />;
    case "codespan":
      return <code>{token.text}</code>;
    case "math":
      return <Formula token={token} />;
    case "link":
      return <Link href={token.href}>{drawAll(token.tokens)}</Link>;
    case "image":
      return <Link href={token.href}>{`[${t.image}${token.text && `: ${token.text}`}]`}</Link>;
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

function Link({ href, children }: { href: string; children: ComponentChildren }) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return <>{children}</>;
  return (
    <a href={href} title={href} target="_blank" rel="noopener noreferrer">
      {children}
    </a>
  );
}

function Table({ table }: { table: Tokens.Table }) {
  const cell = ({ header, align, tokens }: Tokens.TableCell) =>
    h(header ? "th" : "td", { style: { textAlign: align } }, drawAll(tokens));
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

function CodeBlock({ code, language }: { code: string; language: string }) {
  const highlighted = language ? highlighting.value?.highlight(code, language) : undefined;
  return (
    <div class="code-block">
      <div class="row">
        <span class="grow truncate">{language}</span>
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
