// Shared components and helpers. The CSS classes that go with them are described in ../styles/.
export { Action } from "./action-button.js";
export { ignoreDoubleClick } from "./clicks.js";
export { CopyButton } from "./copy-button.js";
export { Dialog, TextDialog } from "./dialog.js";
export { type Fact, FactList } from "./fact-list.js";
export { fileName, pickFiles, readText, saveFile } from "./files.js";
export { IconButton } from "./icon-button.js";
export { hasKeyboard, isComposing, useEscape } from "./keyboard.js";
export { lazy } from "./lazy.js";
export { Menu, type MenuItem } from "./menu.js";
export { ask, QuestionDialog } from "./question.js";
export { TextBox } from "./text-box.js";
export { notify, Toasts } from "./toasts.js";
