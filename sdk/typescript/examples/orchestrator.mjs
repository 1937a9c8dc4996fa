// An orchestrator with two narrowed sub-agents. It needs the policy in docs/sdk.md.

import { spawn } from "node:child_process";
import { once } from "node:events";

import { Agent, NotGranted, Task } from "keyleash";

const BILLING = "https://billing.example.test/v1";

async function orchestrate() {
  const task = await Agent.fromEnv().task({
    scope: ["billing:@read", "billing:refunds.create"],
    purpose: "ticket 812",
    onApproval: (pending) => console.log(`waiting for: keyleash approve ${pending.approvalId}`),
  });
  try {
    const researcher = await task.delegate({ scope: ["billing:invoices.get"], purpose: "look up the invoice" });
    const worker = spawn(process.execPath, [process.argv[1], "research"], {
      env: await researcher.environ(),
      stdio: "inherit",
    });
    const [status] = await once(worker, "exit");
    if (status !== 0) throw new Error("the researcher failed");
    await researcher.revoke();

    const cashier = await task.delegate({ scope: ["billing:refunds.create"], purpose: "refund it" });
    console.log(`refunded: ${(await refund(cashier)).status}`);
  } finally {
    await task.end();
  }
}

// A process of its own, which has the child's token and not the agent's secret.
async function research() {
  const task = await Task.fromEnv();
  const invoice = await (await task.fetch(`${BILLING}/invoices/in_1`)).json();
  console.log(`the invoice is for ${invoice.amount}`);
  await refund(task).catch((error) => {
    if (!(error instanceof NotGranted)) throw error;
    console.log("the researcher may not refund");
  });
}

function refund(task) {
  return task.fetch(`${BILLING}/refunds`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ invoice: "in_1", amount: 40 }),
  });
}

await (process.argv[2] === "research" ? research() : orchestrate());
