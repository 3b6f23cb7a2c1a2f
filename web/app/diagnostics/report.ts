// The facts that a bug report needs. The page asks the browser for its part directly, so that is
// there even when the engine has failed.
import { RwkvError } from "rwkv-web";
import { version } from "../../../package.json";
import { storageProblem } from "../chat/store/chats.js";
import { engine, info, status } from "../session/index.js";

export type Report = Awaited<ReturnType<typeof makeReport>>;

export async function makeReport() {
  const { phase, error } = status.value;
  return {
    version,
    browser: navigator.userAgent,
    secureContext: isSecureContext,
    webgpu: "gpu" in navigator,
    requestedBackend: new URLSearchParams(location.search).get("backend"),
    status: {
      phase,
      error: error?.message,
      code: error instanceof RwkvError ? error.code : undefined,
    },
    model: info.value ?? null,
    engine: await engine.value?.diagnostics().catch(describeFailure),
    adapter: await describeAdapter().catch(() => null),
    storage: {
      problem: storageProblem.value ?? null,
      estimate: await navigator.storage?.estimate().catch(describeFailure),
    },
  };
}

function describeFailure(error: unknown): Record<string, unknown> {
  return { error: String(error) };
}

/** The WebGPU adapter that the browser offers, or null. */
async function describeAdapter() {
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) return null;
  const { vendor, architecture, description, isFallbackAdapter } = adapter.info;
  const limits: Record<string, unknown> = {};
  // They are getters on the prototype, which only for…in sees.
  for (const name in adapter.limits) limits[name] = Reflect.get(adapter.limits, name);
  return {
    name: [vendor, architecture, description].filter(Boolean).join(" "),
    software: isFallbackAdapter,
    features: [...adapter.features].sort(),
    limits,
  };
}
