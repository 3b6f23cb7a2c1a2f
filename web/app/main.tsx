import "./styles/index.css";
import { render } from "preact";
import { startChats } from "./chat/store/chats.js";
import { startOffline } from "./offline/index.js";
import { startSession } from "./session/index.js";
import { startAppearance } from "./settings/appearance.js";
import { App } from "./shell/app.js";

startAppearance();
startChats();
startSession();
render(<App />, document.body);
startOffline();
