// Where the figures come from: the page's own file, or a server.

import * as file from "./file.js";
import { saved } from "./given.js";
import * as server from "./server.js";

export const data = saved ? file : server;
