// The views beside the chat, in the menu's order. Each is fetched when it is first shown, at
// `#/NAME`. The shell draws its heading, which is the entry NAME of ./strings.ts.
import {
  Activity,
  ArrowRightLeft,
  Boxes,
  Gauge,
  GraduationCap,
  type LucideIcon,
  PenLine,
  Settings,
  Users,
} from "lucide-preact";
import type { ComponentType } from "preact";
import { lazy } from "../ui/index.js";
import type { t } from "./strings.js";

function view(name: keyof typeof t, icon: LucideIcon, load: () => Promise<ComponentType>) {
  return { name, icon, component: lazy(load) };
}

// prettier-ignore
export const TOOLS = [
  view("tune", GraduationCap, async () => (await import("../tune/tune-view.js")).TuneView),
  view("completion", PenLine, async () => (await import("../completion/completion-view.js")).CompletionView),
  view("convert", ArrowRightLeft, async () => (await import("../convert/convert-view.js")).ConvertView),
  view("benchmark", Gauge, async () => (await import("../benchmark/benchmark-view.js")).BenchmarkView),
  view("diagnostics", Activity, async () => (await import("../diagnostics/diagnostics-view.js")).DiagnosticsView),
];

// prettier-ignore
export const CHOICES = [
  view("models", Boxes, async () => (await import("../models/index.js")).ModelsView),
  view("settings", Settings, async () => (await import("../settings/settings-view.js")).SettingsView),
  view("assistants", Users, async () => (await import("../assistants/assistants-view.js")).AssistantsView),
];

export const VIEWS = [...CHOICES, ...TOOLS];
