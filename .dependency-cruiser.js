// The direction of imports under web/, which `npm run check` enforces.

/** From the bottom up. A layer may import those before it. Folders in one row are strangers. */
const LAYERS = [
  ["downloads"],
  ["client"],
  // The page's base.
  ["app/storage"],
  ["app/i18n"],
  ["app/ui", "app/library"],
  ["app/errors"],
  ["app/session"],
  ["app/options", "app/files"],
  // Its features.
  ["app/models", "app/offline"],
  ["app/assistants"],
  ["app/chat"],
  ["app/settings", "app/completion", "app/tune", "app/convert", "app/benchmark", "app/diagnostics"],
  // What puts them together.
  ["app/shell"],
];

/** A pattern for the files in any of these folders. */
const inside = (folders) => `^web/(${folders.join("|")})/`;

const layerRules = LAYERS.flatMap((row, level) =>
  row.map((folder) => ({
    name: `${folder}-imports-only-lower-layers`,
    severity: "error",
    from: { path: inside([folder]) },
    to: { path: "^web/", pathNot: inside([folder, ...LAYERS.slice(0, level).flat()]) },
  })),
);

export default {
  forbidden: [
    { name: "no-circle", severity: "error", from: {}, to: { circular: true } },
    {
      name: "every-folder-has-a-layer",
      severity: "error",
      from: {},
      to: { path: "^web/app/[^/]+/", pathNot: inside([...LAYERS.flat(), "app/styles"]) },
    },
    {
      name: "the-page-uses-only-the-clients-public-module",
      severity: "error",
      from: { path: "^web/app/" },
      to: { path: "^web/client/", pathNot: "^web/client/index\\.ts$" },
    },
    ...layerRules,
  ],
  options: {
    includeOnly: "^web/",
    tsConfig: { fileName: "tsconfig.json" },
    tsPreCompilationDeps: true, // Imports of types count too.
  },
};
