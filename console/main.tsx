import { render } from "preact";
import { App } from "./shell/app.js";
import { guardDoubleClicks } from "./shell/double-click.js";
import "./styles/base.css";
import "./styles/shell.css";
import "./styles/controls.css";
import "./styles/surfaces.css";
import "./styles/charts.css";
import "./styles/parts.css";
import "./styles/tasks.css";
import "./styles/playground.css";
import "./styles/market.css";

// The server writes a base that is relative to the first address. Pinned, it holds for every later one.
document.querySelector("base")?.setAttribute("href", document.baseURI);

guardDoubleClicks();
render(<App />, document.body.appendChild(document.createElement("div")));
