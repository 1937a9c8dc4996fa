/** Tasks, delegation and approvals for agents that work behind a Keyleash gateway. */

export * from "./errors.js";
export type { Fetch, Waiting } from "./fetch.js";
export type { Service, TokenInfo } from "./gateway.js";
export { clientSecret, githubActions, type Identity, jwt, privateKey } from "./identity.js";
export { Agent, type DelegateOptions, Task, type TaskOptions } from "./task.js";
