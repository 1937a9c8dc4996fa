//! Importing an OpenAPI description of 1,000 operations, and deciding among them: `cargo bench --bench policy`.

use std::hint::black_box;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use keyleash_policy::{Decision, Link, Origin, Policy, Request};
use serde_json::json;

const RESOURCES: usize = 250;
const DECISIONS: u32 = 1_000_000;

fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let mut service = String::new();
    for (name, text) in [("api.json", description(true)), ("api.yaml", description(false))] {
        let file = folder.path().join(name);
        std::fs::write(&file, &text)?;
        let started = Instant::now();
        let done = Command::new(env!("CARGO_BIN_EXE_keyleash"))
            .env("KEYLEASH_HOME", folder.path())
            .args(["service", "import", "--name=api", "--url=https://api.test"])
            .arg(file)
            .output()?;
        ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
        println!("import {name} ({} KiB): {:.0?}", text.len() >> 10, started.elapsed());
        service = String::from_utf8(done.stdout)?;
    }

    // The agent names every operation, each with a pin.
    let grants: Vec<String> = (0..RESOURCES)
        .flat_map(|number| {
            ["list", "create", "get", "delete"].map(|verb| format!("api:things{number}.{verb},account=acme"))
        })
        .collect();
    let policy =
        Policy::parse(&format!("version = 1\n{service}\n[agents.a]\nowner = \"bench\"\nallow = {grants:?}"))?;
    let operations = policy.service("api").context("no service")?.operations.len();
    let (origin, _) = Origin::split_url("https://api.test")?;
    let headers: HeaderMap = ["host", "user-agent", "accept", "accept-encoding"]
        .map(|name| (HeaderName::from_static(name), HeaderValue::from_static("x")))
        .into_iter()
        .collect();
    let paths: Vec<String> =
        (0..RESOURCES).map(|number| format!("/v1/accounts/acme/things{number}/id_12345")).collect();
    let chain = [Link { agent: "a", scope: None }];

    let started = Instant::now();
    for path in paths.iter().cycle().take(DECISIONS as usize) {
        let request = Request {
            method: &Method::GET,
            origin: &origin,
            path,
            query: None,
            headers: &headers,
            websocket: false,
        };
        let call = policy.describe(black_box(request))?;
        ensure!(!call.needs_body(&chain) && matches!(call.decide(&chain), Decision::Allow(_)));
    }
    println!(
        "describe and decide among {operations} operations and as many grants: {:.0?}",
        started.elapsed() / DECISIONS
    );
    Ok(())
}

/// Each operation has a schema of twenty fields, so that the file has a realistic size.
fn description(is_json: bool) -> String {
    let entry = |path: &str, item: &str| {
        if is_json { format!("\"{path}\":{item},") } else { format!("  {path}: {item}\n") }
    };
    let fields: serde_json::Map<_, _> = (0..20)
        .map(|field| {
            (format!("field{field}"), json!({ "type": "string", "description": "What this field holds." }))
        })
        .collect();
    let entries: String = (0..RESOURCES)
        .flat_map(|number| {
            let operation = |verb: &str| {
                let content = json!({ "application/json": { "schema": { "type": "object", "properties": fields } } });
                json!({ "operationId": format!("things{number}/{verb}"), "responses": { "200": { "content": content } } })
            };
            let path = format!("/v1/accounts/{{account}}/things{number}");
            [
                entry(&path, &json!({ "get": operation("list"), "post": operation("create") }).to_string()),
                entry(&format!("{path}/{{id}}"), &json!({ "get": operation("get"), "delete": operation("delete") }).to_string()),
            ]
        })
        .collect();
    if is_json {
        format!("{{\"paths\":{{{}}}}}", entries.trim_end_matches(','))
    } else {
        format!("paths:\n{entries}")
    }
}
