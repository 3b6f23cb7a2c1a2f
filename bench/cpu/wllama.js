// The two sides of wllama.py, each in a page of its own. Both write greedily.

/** Timed from the page, so sampling and the worker's messages count against us. */
export async function ours({ model, logit_bias }) {
  const engine = await createEngine({ model, backend: "cpu" });
  return {
    adapter: engine.info.device,

    async time(prompt, max_tokens) {
      const start = performance.now();
      const chunks = await engine.completions.create({
        ...{ prompt, max_tokens, temperature: 0, logit_bias },
        ...{ stream: true, stream_options: { include_usage: true } },
      });
      let first, usage;
      for await (const chunk of chunks) {
        if (chunk.choices[0]?.text) first ??= performance.now();
        usage = chunk.usage ?? usage;
      }
      const read = usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens;
      const written = usage.completion_tokens;
      const decode = (1000 * (written - 1)) / (performance.now() - first);
      return { read, written, decode, prefill: (1000 * read) / (first - start) };
    },

    async logprobs(prompt, ids) {
      const logits = await engine.logits(await engine.tokenize(prompt));
      const mass = logits.reduce((sum, logit) => sum + Math.exp(logit), 0);
      return ids.map((id) => logits[id] - Math.log(mass));
    },
  };
}

/** Timed by llama.cpp's own clock, inside its worker. */
export async function wllama({ model, logit_bias, peer }) {
  const threads = navigator.hardwareConcurrency;
  const { Wllama } = await import(`${peer}/index.js`);
  const engine = new Wllama({ default: `${peer}/wasm/wllama.wasm` }, { suppressNativeLog: true });
  engine.setCompat(null); // or it fetches another build from the network
  const file = await (await fetch(model)).blob();
  await engine.loadModel([file], { n_threads: threads, n_gpu_layers: 0, n_ctx: 1024 });
  if (!engine.isMultithread()) throw new Error("wllama got no threads.");
  const complete = (options) =>
    engine.createCompletion({ temperature: 0, logit_bias, cache_prompt: false, ...options });
  return {
    adapter: `${threads} threads`,

    async time(prompt, max_tokens) {
      const { timings } = await complete({ prompt, max_tokens });
      return {
        read: timings.prompt_n,
        written: timings.predicted_n,
        decode: timings.predicted_per_second,
        prefill: timings.prompt_per_second,
      };
    },

    async likeliest(prompt) {
      const { choices } = await complete({ prompt, max_tokens: 1, n_probs: 10 });
      return choices[0].logprobs.content[0].top_logprobs;
    },
  };
}
