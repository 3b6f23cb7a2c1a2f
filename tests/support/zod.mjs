// With no argument, prints Zod's schema of each type. With "check", reads { name: [JSON text] }
// and prints the texts that Zod refuses.
import { readFileSync } from "node:fs";
import * as z from "zod";

const tree = z.object({
  name: z.string().max(3),
  get children() {
    return z.array(tree);
  },
});
const operation = (/** @type {string} */ op) => z.object({ left: expression, op: z.literal(op) });
/** @type {z.ZodType} */
const expression = z.lazy(() => z.union([z.int(), operation("+"), operation("-")]));

/** @type {Record<string, z.ZodType>} */
const types = {
  email: z.email(),
  url: z.url(),
  http: z.httpUrl(),
  uuid: z.uuid(),
  guid: z.guid(),
  datetime: z.iso.datetime(),
  offset: z.iso.datetime({ offset: true, precision: 3 }),
  local: z.iso.datetime({ local: true }),
  date: z.iso.date(),
  time: z.iso.time(),
  duration: z.iso.duration(),
  ipv4: z.ipv4(),
  ipv6: z.ipv6(),
  cidr: z.cidrv4(),
  hostname: z.hostname(),
  base64: z.base64(),
  base64url: z.base64url(),
  ulid: z.ulid(),
  phone: z.e164(),
  affixes: z.string().startsWith("a.").endsWith("b").includes('"').max(9),
  lowercase: z.string().lowercase().min(2),
  password: z.string().regex(/^(?=.*[a-z])(?=.*\d)(?!.*\s).{8,20}$/),
  length: z.string().min(2).max(3),
  template: z.templateLiteral(["#", z.number(), z.enum(["px", "em"])]),
  int: z.int().positive(),
  beyond: z.number().gt(1e17),
  float: z.float32(),
  cents: z.number().multipleOf(0.01),
  sevens: z.int().multipleOf(7),
  record: z.record(z.string().min(2), z.number()),
  keyed: z.record(z.enum(["a", "b"]), z.boolean().nullable()),
  partial: z.partialRecord(z.enum(["a", "b"]), z.int()),
  tuple: z.tuple([z.string(), z.number()], z.boolean()),
  tagged: z.discriminatedUnion("kind", [
    z.object({ kind: z.literal("a"), at: z.iso.date() }),
    z.object({ kind: z.enum(["b", "c"]), never: z.never().optional() }),
  ]),
  xor: z.xor([z.string(), z.number()]),
  both: z.intersection(z.looseObject({ a: z.int().min(3) }), z.record(z.string(), z.int().max(50))),
  tree,
  expression,
  json: z.json(),
};

if (process.argv[2] === "check") {
  /** @type {Record<string, string[]>} */
  const given = JSON.parse(readFileSync(0, "utf8"));
  const refused = Object.entries(given).flatMap(([name, texts]) =>
    texts.filter((text) => !types[name]?.safeParse(JSON.parse(text)).success).map((t) => [name, t]),
  );
  console.log(JSON.stringify(refused));
} else {
  const schemas = Object.entries(types).map(([name, type]) => [
    name,
    ["draft-2020-12", "draft-7"].map((target) => z.toJSONSchema(type, { target })),
  ]);
  console.log(JSON.stringify(Object.fromEntries(schemas)));
}
