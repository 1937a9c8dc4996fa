//! `mcp pin` and `unpin`. The tools are listed through the gateway, as a short task, so the listing is
//! judged and recorded like any call.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context as _, bail, ensure};
use clap::Subcommand;
use http::{HeaderMap, HeaderValue};
use keyleash_policy::{Agent, Policy};
use keyleash_sdk::{GatewayClient, StartTask, TokenOptions};
use serde_json::{Value, json};

use super::Context;
use super::output::{count, say};
use crate::broker::read_policy;
use crate::gateway::protocols::{Events, Fingerprints, REVIEW_LABEL, fingerprint};

const WITH_SESSIONS: &str = "2025-11-25";
const STATELESS: &str = "2026-07-28";
const MOST_PAGES: usize = 100;

#[derive(Subcommand)]
pub enum Mcp {
    /// Review a server's tools; from then on, one that is new or changed is withheld
    Pin {
        service: String,
        /// The agent to list them as [default: the first with a grant on the service]
        #[arg(long)]
        agent: Option<String>,
        /// Show the tools and pin nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Accept whatever tools the server lists
    Unpin { service: String },
}

impl Mcp {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Pin { service, agent, dry_run } => pin(context, &service, agent, dry_run).await,
            Self::Unpin { service } => {
                read_policy(&context.home)?
                    .service(&service)
                    .with_context(|| format!("the policy has no service `{service}`"))?;
                context.console().await?.post::<()>(&pins_path(&service), &Value::Null).await?;
                context.show(&json!({ "service": service, "pinned": false }), |_| {
                    format!("The tools of {service} are no longer pinned.")
                })
            }
        }
    }
}

async fn pin(context: &Context, service: &str, agent: Option<String>, dry_run: bool) -> anyhow::Result<()> {
    let policy = read_policy(&context.home)?;
    let paths: Vec<&str> = policy
        .service(service)
        .with_context(|| format!("the policy has no service `{service}`"))?
        .mcp_paths()
        .collect();
    ensure!(!paths.is_empty(), "`{service}` has no operation that matches `mcp /path tool`");
    let agent = agent.or_else(|| Some(holder(&policy, service)?.name.clone()));
    let agent = agent.with_context(|| {
        format!("no agent has a grant on `{service}`; add one, since the tools are listed as an agent")
    })?;

    let console = context.running_console().await?;
    let before: Option<Fingerprints> = console.get(&pins_path(service)).await?;
    let grants = policy.agent(&agent).into_iter().flat_map(|agent| agent.permits()).map(|rule| &rule.grant);
    let options = TokenOptions {
        scope: grants.filter(|grant| grant.service() == service).take(1).map(ToString::to_string).collect(),
        purpose: Some(format!("review the tools of {service}")),
        labels: [(REVIEW_LABEL.to_owned(), service.to_owned())].into(),
        ..TokenOptions::default()
    };
    let gateway = console.gateway().await?;
    let task = console.start_task(&StartTask { agent, options }).await?;
    let listed = async {
        let mut tools = Vec::new();
        for path in paths {
            let session = Session {
                gateway: &gateway,
                token: &task.access_token,
                path: format!("/s/{service}{path}"),
                headers: HeaderMap::new(),
            };
            tools.extend(
                session.tools().await.with_context(|| format!("cannot list the tools of {service}"))?,
            );
        }
        anyhow::Ok(tools)
    };
    let listed = listed.await;
    console.end_task(&task.task_id).await?;

    let mut now = Fingerprints::new();
    let mut review = Vec::new();
    for definition in listed? {
        let name = definition
            .get("name")
            .and_then(Value::as_str)
            .context("the server lists a tool with no name")?
            .to_owned();
        let print = fingerprint(&definition);
        let state = match before.as_ref().and_then(|before| before.get(&name)) {
            None => "new",
            Some(earlier) if *earlier == print => "unchanged",
            Some(_) => "changed",
        };
        ensure!(
            now.insert(name.clone(), print.clone()).is_none_or(|other| other == print),
            "the server lists two tools named `{name}`"
        );
        if !context.json {
            say(if state == "unchanged" {
                format!("{name}: {state}")
            } else {
                format!("{name}: {state}\n{definition:#}")
            })?;
        }
        review.push(json!({ "name": name, "state": state, "definition": definition }));
    }
    let pinned = !dry_run && (context.json || confirm()?);
    if pinned {
        console.post::<()>(&pins_path(service), &now).await?;
    }
    context.show(&json!({ "service": service, "pinned": pinned, "tools": review }), |_| {
        if pinned {
            format!("Pinned {} of {service}.", count(now.len(), "tool"))
        } else {
            "Nothing was pinned.".to_owned()
        }
    })
}

fn pins_path(service: &str) -> String {
    format!("/v1/services/{service}/pins")
}

fn holder<'p>(policy: &'p Policy, service: &str) -> Option<&'p Agent> {
    policy
        .agents()
        .iter()
        .map(|agent| &**agent)
        .find(|agent| agent.permits().any(|rule| rule.grant.service() == service))
}

/// A script has nobody to ask.
fn confirm() -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(true);
    }
    write!(io::stderr(), "Pin these tools? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim(), "y" | "Y" | "yes"))
}

struct Session<'a> {
    gateway: &'a GatewayClient,
    token: &'a str,
    path: String,
    headers: HeaderMap,
}

impl Session<'_> {
    async fn tools(mut self) -> anyhow::Result<Vec<Value>> {
        self.headers.insert("accept", HeaderValue::from_static("application/json, text/event-stream"));
        let client = json!({ "name": "keyleash", "version": env!("CARGO_PKG_VERSION") });
        let greeting = json!({ "protocolVersion": WITH_SESSIONS, "capabilities": {}, "clientInfo": client });
        match self.send("initialize", greeting).await {
            Ok(server) => {
                let version = server.get("protocolVersion").and_then(Value::as_str).unwrap_or(WITH_SESSIONS);
                self.headers.insert("mcp-protocol-version", version.try_into()?);
                self.send("notifications/initialized", json!({})).await?;
                self.pages(json!({})).await
            }
            // The later revision has no greeting.
            Err(error) => {
                self.headers.insert("mcp-protocol-version", HeaderValue::from_static(STATELESS));
                self.headers.insert("mcp-method", HeaderValue::from_static("tools/list"));
                let meta = json!({
                    "io.modelcontextprotocol/protocolVersion": STATELESS,
                    "io.modelcontextprotocol/clientCapabilities": {},
                    "io.modelcontextprotocol/clientInfo": client,
                });
                self.pages(json!({ "_meta": meta }))
                    .await
                    .with_context(|| format!("as {WITH_SESSIONS}: {error:#}; as {STATELESS}"))
            }
        }
    }

    async fn pages(&mut self, mut params: Value) -> anyhow::Result<Vec<Value>> {
        let mut tools = Vec::new();
        for _ in 0..MOST_PAGES {
            let page = self.send("tools/list", params.clone()).await?;
            tools.extend(
                page.get("tools")
                    .and_then(Value::as_array)
                    .context("the reply has no list of tools")?
                    .iter()
                    .cloned(),
            );
            match (page.get("nextCursor").filter(|cursor| cursor.is_string()), params.as_object_mut()) {
                (Some(cursor), Some(params)) => params.insert("cursor".into(), cursor.clone()),
                _ => return Ok(tools),
            };
        }
        bail!("the list has more than {MOST_PAGES} pages")
    }

    async fn send(&mut self, method: &str, params: Value) -> anyhow::Result<Value> {
        let id = (!method.starts_with("notifications/")).then(|| hex::encode(crate::random::bytes::<4>()));
        let message = match &id {
            Some(id) => json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }),
            None => json!({ "jsonrpc": "2.0", "method": method }),
        };
        let (head, body) = self
            .gateway
            .post_through(self.token, &self.path, self.headers.clone(), &message)
            .await?
            .into_parts();
        self.headers.extend(
            head.headers
                .get("mcp-session-id")
                .map(|session| (http::HeaderName::from_static("mcp-session-id"), session.clone())),
        );
        let Some(id) = id else { return Ok(Value::Null) };
        let events = Events::default().feed(&body).into_iter().filter_map(|event| event.data);
        let mut messages = [body.to_vec()]
            .into_iter()
            .chain(events)
            .filter_map(|text| serde_json::from_slice::<Value>(&text).ok());
        let answer = messages
            .find(|message| message.get("id").is_some_and(|answered| *answered == *id))
            .context("the server sent no answer")?;
        answer.get("result").cloned().with_context(|| {
            format!("the answer is an error: {}", answer.pointer("/error/message").unwrap_or(&answer))
        })
    }
}
