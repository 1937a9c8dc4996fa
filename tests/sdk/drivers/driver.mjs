// Drives the TypeScript SDK: one JSON command a line, and one reply.

import { createInterface } from "node:readline";
import { inspect } from "node:util";

import { Agent, Task } from "keyleash";
import { ProxyAgent } from "undici";

const tasks = new Map();
const say = (message) => console.log(JSON.stringify(message));

const actions = {
  call,
  time,
  authorize: (task, { operation, params }) => task.authorize(operation, params),
  token: (task) => task.token,
  show: async (task, { url }) =>
    inspect([Agent.fromEnv(), task, await task.fetch(url)], { depth: null, showHidden: true }) + JSON.stringify(task),
};

async function run(command) {
  const waiting = {
    approvalTimeout: command.approval_timeout,
    onApproval: (pending) => say({ event: pending.approvalId }),
  };
  const on = tasks.get(command.on);
  const open = {
    start: () => Agent.fromEnv().task({ ...command.options, ...waiting }),
    resume: () => Agent.fromEnv().resume(command.task_id, waiting),
    borrow: () => Task.fromEnv(waiting),
    delegate: () => on.delegate({ ...command.options, actor: command.actor }),
  }[command.do];
  if (!open) return command.do in actions ? actions[command.do](on, command) : on[command.do]();
  const task = await open();
  tasks.set(task.tokenId, task);
  return { task_id: task.taskId, token_id: task.tokenId };
}

// With `own_client`, the body is a stream that can be read only once.
async function call(task, { method, url, body, own_client }) {
  const init = { method, body, headers: { "content-type": "application/json" } };
  const reply = own_client
    ? await task.fetchWith({})(new Request(url, { ...init, body: new Blob([body]).stream(), duplex: "half" }))
    : await task.fetch(url, init);
  let text = "";
  for await (const piece of reply.body ?? []) {
    text += Buffer.from(piece);
    say({ received: text.length });
  }
  return { status: reply.status, body: text };
}

// The seconds that each of `count` calls took, in turn with fetch alone and with the SDK.
async function time(task, { url, count }) {
  const uri = process.env.KEYLEASH_GATEWAY;
  const ca = await (await fetch(`${uri}/ca.pem`)).text();
  const dispatcher = new ProxyAgent({ uri, token: `Bearer ${task.token}`, requestTls: { ca } });
  const clients = { plain: (url) => fetch(url, { dispatcher }), sdk: task.fetch };
  const seconds = { plain: [], sdk: [] };
  for (let round = 0; round < count; round++) {
    for (const [name, client] of Object.entries(clients)) {
      const start = performance.now();
      const reply = await client(url);
      await reply.arrayBuffer();
      if (!reply.ok) throw new Error(`the ${name} call gave ${reply.status}`);
      seconds[name].push((performance.now() - start) / 1000);
    }
  }
  return seconds;
}

for await (const line of createInterface({ input: process.stdin })) {
  try {
    say({ ok: (await run(JSON.parse(line))) ?? null });
  } catch (error) {
    say({ error: error.message, type: error.name, code: error.code, approval_id: error.approvalId });
  }
}
