use std::collections::BTreeMap;

use serde::Deserialize;

use super::*;
use crate::{PRESETS, Tier, preset};

#[derive(Deserialize)]
struct Examples {
    examples: Vec<Example>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Example {
    grant: String,
    request: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    json: Option<String>,
    form: Option<String>,
    operation: Option<String>,
    summary: Option<String>,
    decision: String,
}

fn table(name: &str) -> String {
    match name {
        "git" => "[services.s]\nprotocol = \"git\"\nurl = \"https://git.test\"".into(),
        "npm" | "pypi" | "cargo" => {
            format!("[services.s]\npreset = \"{name}\"\nurl = \"https://mirror.test\"")
        }
        _ => format!("[services.s]\npreset = \"{name}\""),
    }
}

#[test]
fn every_example_gets_its_decision() {
    for preset in PRESETS.into_iter().chain([preset::GIT]) {
        let examples = toml::from_str::<Examples>(preset.source).unwrap().examples;
        assert!(examples.len() >= 5, "{}", preset.name);
        for example in examples {
            let policy = policy(&table(preset.name), &format!("allow = [\"s:{}\"]", example.grant));
            assert!(policy.warnings().is_empty(), "{}", policy.warnings());
            let mut attempt = example
                .headers
                .iter()
                .fold(send(&example.request), |attempt, (name, value)| attempt.header(name, value));
            attempt = example.json.iter().fold(attempt, Try::json);
            attempt = example.form.as_deref().into_iter().fold(attempt, Try::form);
            let decision = attempt.decide(&policy);
            let got = if matches!(decision, Decision::Deny(_)) { "deny" } else { outcome(&decision) };
            assert_eq!(got, example.decision, "{example:?}: {decision:?}");
            if let Some(operation) = &example.operation {
                let (name, summary) =
                    attempt.read(&policy, |call| (call.operation().unwrap().name.clone(), call.summary()));
                assert_eq!(&name, operation, "{example:?}");
                assert!(example.summary.is_none() || summary == example.summary, "{summary:?}");
            }
        }
    }
}

#[test]
fn irreversible_operations_have_summaries() {
    for preset in PRESETS {
        for operation in &policy(&table(preset.name), "").services()[0].operations {
            assert!(operation.tier != Tier::Irreversible || operation.summary().is_some(), "{operation}");
        }
    }
}

#[test]
fn a_user_can_add_override_and_move() {
    let services = r#"
        [services.gh]
        preset = "github"
        url = "https://ghe.test"
        [services.gh.operations]
        "issues.comment" = { tier = "irreversible" }
        "traffic.get" = { match = "GET /repos/{owner}/{repo}/traffic/views", tier = "read" }
    "#;
    let policy = policy(services, r#"allow = ["gh:@read", "gh:issues.comment"]"#);
    let allowed = [
        "GET /api/v3/repos/o/r/traffic/views",
        "GET /repos/o/r",
        "GET /o/r.git/info/refs?service=git-upload-pack",
    ];
    assert_outcomes(&policy, "allow", allowed.map(send));
    assert_outcomes(
        &policy,
        "allow",
        [send("POST /api/graphql").json(r#"{"query": "{ viewer { name } }"}"#)],
    );
    assert_outcomes(&policy, "ask", [send("POST /api/v3/repos/o/r/issues/1/comments").json("{}")]);
    assert_outcomes(
        &policy,
        "host_not_allowed",
        [send("GET https://api.github.com/user"), send("GET https://github.com/")],
    );
}

#[test]
fn a_hold_in_the_file_comes_before_a_presets() {
    let hold = |extra: &str| {
        policy(&format!("{}\n{extra}", table("stripe")), "").services()[0].hold.unwrap().as_secs()
    };
    assert_eq!(
        [hold(""), hold("[approvals]\nhold = \"2s\""), hold("hold = \"3s\"\n[approvals]\nhold = \"2s\"")],
        [70, 2, 3]
    );
}

#[test]
fn the_web_does_not_reach_another_services_host() {
    let policy = policy(&format!("{BILLING}{}", table("web")), r#"allow = ["s:get"]"#);
    assert_outcomes(&policy, "allow", [send("GET https://docs.test/a")]);
    assert_outcomes(
        &policy,
        "not_granted",
        [send("GET https://billing.test/v1/invoices"), send("GET https://billing.test/other")],
    );
}

#[test]
fn a_package_off_the_list_waits_for_a_person() {
    let rules = r#"
        allow = ["s:@read"]
        ask = [{ grant = "s:@read", when = "!(params.package in ['left-pad', '@acme/ui'])" }]
    "#;
    let policy = policy(&table("npm"), rules);
    assert_outcomes(&policy, "allow", ["GET /left-pad", "GET /@acme%2Fui"].map(send));
    assert_outcomes(
        &policy,
        "ask",
        ["GET /other", "GET /@acme%2Fother", "GET /other/-/other-1.0.0.tgz"].map(send),
    );
}
