// A worker that starts Python as the product's does, then runs the tests' snippets in it.
import { messageOf } from "../../../web/client/errors.js";
import { startPython } from "../../../web/client/python.js";

const RUNNER = `
import json, sys
from pathlib import Path
from pyodide.code import eval_code_async

def add_modules(sources):
    for name, text in json.loads(sources).items():
        path = Path("/repository", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    sys.path.append("/repository")

async def run(code, variables):
    result = await eval_code_async(code, json.loads(variables))
    return json.dumps(result, default=lambda array: array.tolist())
`;

const started = startPython(import.meta.url, () => undefined).then((pyodide) => {
  pyodide.runPython(RUNNER);
  return pyodide;
});

self.onmessage = async ({ data: [name, ...values], ports: [port] }: MessageEvent<string[]>) => {
  try {
    port?.postMessage({ value: await (await started).globals.get(name)(...values) });
  } catch (error) {
    port?.postMessage({ error: messageOf(error) });
  }
};
