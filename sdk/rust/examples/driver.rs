//! Lets the tests in tests/sdk drive this SDK as they do the others: one JSON command a line, and one reply.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Request;
use http::header::{CONTENT_TYPE, PROXY_AUTHORIZATION};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use keyleash_sdk::{Agent, Error, ORIGIN_HEADER, Task, TokenOptions, Waiting};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tower::{BoxError, Layer, ServiceExt};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Command {
    r#do: String,
    on: String,
    options: TokenOptions,
    approval_timeout: Option<f64>,
    task_id: String,
    actor: Option<String>,
    method: String,
    url: String,
    body: String,
    own_client: bool,
    operation: String,
    params: Value,
    count: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let (mut tasks, mut lines) = (HashMap::new(), BufReader::new(tokio::io::stdin()).lines());
    while let Some(line) = lines.next_line().await? {
        let reply = match run(serde_json::from_str(&line)?, &mut tasks).await {
            Ok(value) => json!({ "ok": value }),
            Err(error) => {
                let own = error.downcast_ref::<Error>();
                let id =
                    if let Some(Error::Refused(problem)) = own { problem.approval_id.as_ref() } else { None };
                json!({ "error": error.to_string(), "code": own.and_then(Error::code), "approval_id": id })
            }
        };
        println!("{reply}");
    }
    Ok(())
}

async fn run(command: Command, tasks: &mut HashMap<String, Task>) -> Result<Value, BoxError> {
    let on = tasks.get(&command.on).cloned().ok_or("no such task");
    let waiting =
        Waiting::default().on_approval(|pending| println!("{}", json!({ "event": pending.approval_id })));
    let waiting = waiting.timeout(command.approval_timeout.map_or(Duration::MAX, Duration::from_secs_f64));
    let task = match (command.r#do.as_str(), &command.actor) {
        ("start", _) => Agent::from_env()?.task(command.options).await?.waiting(waiting),
        ("resume", _) => Agent::from_env()?.resume(&command.task_id).await?.waiting(waiting),
        ("borrow", _) => Task::from_env().await?.waiting(waiting),
        ("delegate", None) => on?.delegate(command.options).await?,
        ("delegate", Some(actor)) => on?.delegate_to(actor, command.options).await?,
        _ => return act(&command, on?).await,
    };
    let opened = json!({ "task_id": task.task_id(), "token_id": task.token_id() });
    tasks.insert(task.token_id().to_owned(), task);
    Ok(opened)
}

async fn act(command: &Command, task: Task) -> Result<Value, BoxError> {
    Ok(match command.r#do.as_str() {
        "call" => call(command, &task).await?,
        "time" => time(command, &task).await?,
        "authorize" => json!(task.authorize(&command.operation, &command.params).await?),
        "token" => json!(task.token()),
        "info" => json!(task.info().await?),
        "show" => json!(format!("{:?} {task:#?} {:?}", Agent::from_env()?, call(command, &task).await?)),
        "end" => json!(task.end().await?),
        "environ" => {
            let variables = task.environ().await?;
            variables.iter().map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy())).collect()
        }
        _ => {
            task.detach();
            Value::Null
        }
    })
}

async fn call(command: &Command, task: &Task) -> Result<Value, BoxError> {
    let request = Request::builder().method(command.method.as_str()).uri(&command.url);
    let request = request.header(CONTENT_TYPE, "application/json").body(command.body.clone())?;
    let reply = if command.own_client {
        task.layer().layer(Client::builder(TokioExecutor::new()).build_http()).oneshot(request).await?
    } else {
        task.send(request).await?
    };
    let (status, mut body, mut text) = (reply.status().as_u16(), reply.into_body(), String::new());
    while let Some(frame) = body.frame().await {
        text.push_str(&String::from_utf8_lossy(&frame?.into_data().unwrap_or_default()));
        println!("{}", json!({ "received": text.len() }));
    }
    Ok(json!({ "status": status, "body": text }))
}

/// The seconds that each of `count` calls took, in turn with hyper's client alone and with the SDK.
async fn time(command: &Command, task: &Task) -> Result<Value, BoxError> {
    let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
    let (origin, path) = command.url.split_at(command.url.find("/v1/").unwrap_or_default());
    let (url, bearer) = (std::env::var("KEYLEASH_GATEWAY")? + path, format!("Bearer {}", task.token()));
    let (mut plain, mut sdk) = (Vec::new(), Vec::new());
    for _ in 0..command.count {
        let start = Instant::now();
        let request = Request::get(&url).header(ORIGIN_HEADER, origin).header(PROXY_AUTHORIZATION, &bearer);
        let reply = client.request(request.body(Full::default())?).await?;
        reply.status().is_success().then_some(()).ok_or("the plain call was refused")?;
        reply.collect().await?;
        plain.push(start.elapsed().as_secs_f64());
        let start = Instant::now();
        task.send(Request::get(&command.url).body("")?).await?.collect().await?;
        sdk.push(start.elapsed().as_secs_f64());
    }
    Ok(json!({ "plain": plain, "sdk": sdk }))
}
