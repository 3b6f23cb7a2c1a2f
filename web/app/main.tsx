import { render } from "preact";
import { createEngine } from "rwkv-web";

render(<p>Starting…</p>, document.body);
const engine = await createEngine();
document.documentElement.dataset.backend = engine.info.backend;
render(<p>{engine.info.name} is loaded.</p>, document.body);
