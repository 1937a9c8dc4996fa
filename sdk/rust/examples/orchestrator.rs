//! An orchestrator with two narrowed sub-agents. It needs the policy in docs/sdk.md.

use std::error::Error;

use http::Request;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use keyleash_sdk::{Agent, Code, Task, TokenOptions, Waiting};
use serde_json::Value;
use tokio::process::Command;

const BILLING: &str = "https://billing.example.test/v1";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    if std::env::args().nth(1).as_deref() == Some("research") {
        return research().await;
    }
    let options = TokenOptions::scope(["billing:@read", "billing:refunds.create"]).purpose("ticket 812");
    let waiting = Waiting::default().on_approval(|pending| {
        println!("waiting for: keyleash approve {}", pending.approval_id.as_deref().unwrap_or_default());
    });
    let task = Agent::from_env()?.task(options).await?.waiting(waiting);
    let outcome = orchestrate(&task).await;
    task.end().await?;
    outcome
}

async fn orchestrate(task: &Task) -> Result<(), Box<dyn Error>> {
    let researcher =
        task.delegate(TokenOptions::scope(["billing:invoices.get"]).purpose("look up the invoice")).await?;
    let mut worker = Command::new(std::env::current_exe()?);
    if !worker.arg("research").env_clear().envs(researcher.environ().await?).status().await?.success() {
        return Err("the researcher failed".into());
    }
    researcher.revoke().await?;

    let cashier = task.delegate(TokenOptions::scope(["billing:refunds.create"]).purpose("refund it")).await?;
    println!("refunded: {}", cashier.send(refund()?).await?.status().as_u16());
    Ok(())
}

/// A process of its own, which has the child's token and not the agent's secret.
async fn research() -> Result<(), Box<dyn Error>> {
    let task = Task::from_env().await?;
    let reply = task.send(Request::get(format!("{BILLING}/invoices/in_1")).body("")?).await?;
    let invoice: Value = serde_json::from_slice(&reply.collect().await?.to_bytes())?;
    println!("the invoice is for {}", invoice.get("amount").unwrap_or(&Value::Null));
    match task.send(refund()?).await {
        Err(error) if error.code() == Some(Code::NotGranted) => println!("the researcher may not refund"),
        other => drop(other?),
    }
    Ok(())
}

fn refund() -> http::Result<Request<&'static str>> {
    let request = Request::post(format!("{BILLING}/refunds")).header(CONTENT_TYPE, "application/json");
    request.body(r#"{"invoice":"in_1","amount":40}"#)
}
