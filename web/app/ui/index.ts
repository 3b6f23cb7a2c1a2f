// Shared components. The classes that go with them are described in ../styles/.
export { ignoreDoubleClick } from "./clicks.js";
export { CopyButton } from "./copy-button.js";
export { Dialog, TextDialog } from "./dialog.js";
export { fileName, pickFiles, readText, saveFile } from "./files.js";
export { IconButton } from "./icon-button.js";
export { lazy } from "./lazy.js";
export { Menu } from "./menu.js";
export { hasKeyboard, isComposing, TextBox } from "./text-box.js";
export { notify, Toasts } from "./toasts.js";
