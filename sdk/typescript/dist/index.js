/** Tasks, delegation and approvals for agents that work behind a Keyleash gateway. */
export * from "./errors.js";
export { clientSecret, githubActions, jwt, privateKey } from "./identity.js";
export { Agent, Task } from "./task.js";
