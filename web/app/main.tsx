// The page's entry point. The base styles are imported first, so that features' styles override them.
import "./styles/index.css";
import { render } from "preact";
import { startChats } from "./chat/store/chats.js";
import { startOffline } from "./offline/index.js";
import { startSession } from "./session/index.js";
import { watchMissingParts } from "./session/missing-parts.js";
import { startAppearance } from "./settings/appearance.js";
import { App } from "./shell/app.js";

startAppearance();
void startChats();
watchMissingParts();
startSession();
render(<App />, document.body);
startOffline();
