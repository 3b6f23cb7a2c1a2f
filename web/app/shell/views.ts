// The views beside the chat. Each is at `#/NAME`, and its code is fetched when it is first shown.
// The shell renders its heading, which is the entry NAME of ./strings.ts.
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
import { type Lazy, lazy } from "../ui/lazy.js";
import type { t } from "./strings.js";

export interface View {
  name: keyof typeof t;
  icon: LucideIcon;
  component: Lazy<ComponentType>;
}

/** The sidebar's first group: the views that set up the chat. */
export const SETUP_VIEWS: View[] = [
  {
    name: "models",
    icon: Boxes,
    component: lazy(async () => (await import("../models/view/models-view.js")).ModelsView),
  },
  {
    name: "settings",
    icon: Settings,
    component: lazy(async () => (await import("../settings/settings-view.js")).SettingsView),
  },
  {
    name: "assistants",
    icon: Users,
    component: lazy(async () => (await import("../assistants/assistants-view.js")).AssistantsView),
  },
];

/** The sidebar's second group. */
export const TOOL_VIEWS: View[] = [
  {
    name: "tune",
    icon: GraduationCap,
    component: lazy(async () => (await import("../tune/tune-view.js")).TuneView),
  },
  {
    name: "completion",
    icon: PenLine,
    component: lazy(async () => (await import("../completion/completion-view.js")).CompletionView),
  },
  {
    name: "convert",
    icon: ArrowRightLeft,
    component: lazy(async () => (await import("../convert/convert-view.js")).ConvertView),
  },
  {
    name: "benchmark",
    icon: Gauge,
    component: lazy(async () => (await import("../benchmark/benchmark-view.js")).BenchmarkView),
  },
  {
    name: "diagnostics",
    icon: Activity,
    component: lazy(
      async () => (await import("../diagnostics/diagnostics-view.js")).DiagnosticsView,
    ),
  },
];

/** The view with this name. Undefined for the chat, and for a name that is no view's. */
export function findView(name: string): View | undefined {
  return [...SETUP_VIEWS, ...TOOL_VIEWS].find((view) => view.name === name);
}
