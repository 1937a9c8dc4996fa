use super::*;

const SUPPORT: &str = r#"
allow = ["billing:@read", { grant = "billing:refunds.create", when = "body.amount <= 5000", unattended = true }]
ask = ["billing:invoices.note", { grant = "billing:refunds.create", when = "body.amount > 5000" }]
deny = ["billing:invoices.get,id=internal-*"]
"#;

fn refund(body: &str) -> Try {
    send("POST /v1/refunds").json(body)
}

#[test]
fn the_strictest_rule_wins() {
    let policy = policy(BILLING, SUPPORT);
    assert_outcomes(
        &policy,
        "allow",
        [send("GET /v1/invoices/7"), send("HEAD /v1/invoices"), refund(r#"{"amount": 5000}"#)],
    );
    assert_outcomes(&policy, "ask", [send("POST /v1/invoices/7/notes"), refund(r#"{"amount": 5001}"#)]);
    let denied = [
        "GET /v1/invoices/internal-1",
        "GET /v1/invoices/INTERNAL-1",
        "GET /v1/invoices/%69nternal-1",
        "GET /v1/invoices/7/export",
        "DELETE /v1/invoices/7",
        "GET /other",
    ];
    assert_outcomes(&policy, "not_granted", denied.map(send));
    assert_eq!(send(denied[0]).denial(&policy).rule, "agents.a.deny: billing:invoices.get,id=internal-*");
}

#[test]
fn nothing_is_allowed_by_default() {
    assert_outcomes(&policy(BILLING, "allow = []"), "not_granted", [send("GET /v1/invoices")]);
    assert_outcomes(&Policy::empty(), "host_not_allowed", [send("GET https://billing.test/v1/invoices")]);
    assert_eq!(outcome(&send("GET /v1/invoices").decide_for(&policy(BILLING, SUPPORT), &[])), "not_granted");
}

#[test]
fn numbers_compare_across_their_types() {
    let policy = policy(BILLING, SUPPORT);
    assert_outcomes(&policy, "allow", [r#"{"amount": 49.5}"#, r#"{"amount": 5e3}"#].map(refund));
    assert_outcomes(
        &policy,
        "ask",
        [r#"{"amount": 5000.5}"#, r#"{"amount": 18446744073709551615}"#, r#"{"amount": 1e30}"#].map(refund),
    );
}

#[test]
fn a_condition_that_fails_denies() {
    let policy = policy(BILLING, SUPPORT);
    assert_outcomes(
        &policy,
        "not_granted",
        [r#"{"amount": "1"}"#, r#"{"amount": null}"#, "{}", "[]", ""].map(refund),
    );
    assert_outcomes(
        &policy,
        "not_granted",
        [send("POST /v1/refunds").body("text/plain", r#"{"amount": 1}"#)],
    );
    assert!(refund("{}").denial(&policy).detail.contains("`amount` is missing"));

    let rules = r#"allow = ["billing:@write"]
        deny = [{ grant = "billing:@write", when = "body.items.exists(a, body.items.exists(b, a + b < 0))" }]"#;
    let items =
        |count: usize| send("POST /v1/invoices/1/notes").json(serde_json::json!({"items": vec![1; count]}));
    assert_eq!(items(3).outcome(&super::policy(BILLING, rules)), "allow");
    assert!(items(1000).denial(&super::policy(BILLING, rules)).detail.contains("budget"));
}

#[test]
fn deciding_without_a_needed_body_denies() {
    let decided = refund(r#"{"amount": 1}"#)
        .describe(&policy(BILLING, SUPPORT), |call| Ok(outcome(&call.decide(ROOT))));
    assert_eq!(decided, Ok("not_granted"));
}

#[test]
fn a_body_that_no_rule_reads_is_not_asked_for() {
    let policy = policy(BILLING, r#"allow = ["billing:@write"]"#);
    assert_eq!(
        send("POST /v1/invoices/1/notes").json("{").describe(&policy, |call| Ok(call.needs_body(ROOT))),
        Ok(false)
    );
}

#[test]
fn conditions_read_forms_queries_headers_and_parameters() {
    let when = "int(body.n) < 5 && query.q == 'a b' && headers['x-team'] == 'ops' && params.id == 'é'";
    let policy =
        policy(BILLING, &format!(r#"allow = [{{ grant = "billing:invoices.note", when = "{when}" }}]"#));
    let note = send("POST /v1/invoices/%C3%A9/notes?q=a+b").header("x-team", "ops");
    assert_outcomes(&policy, "allow", [note.clone().form("n=4&tags[]=a&tags[]=b")]);
    assert_outcomes(&policy, "not_granted", [note.clone().form("n=5")]);
    assert_outcomes(&policy, "request_ambiguous", [note.header("x-team", "other").form("n=4")]);
}

#[test]
fn approve_from_raises_allowed_calls_unless_unattended() {
    let note = send("POST /v1/invoices/7/notes");
    assert_eq!(refund("{}").outcome(&policy(BILLING, r#"allow = ["billing:refunds.create"]"#)), "ask");
    assert_eq!(
        note.outcome(&policy(BILLING, "approve_from = \"write\"\nallow = [\"billing:@write\"]")),
        "ask"
    );
    let both = r#"approve_from = "write"
        allow = ["billing:@write", { grant = "billing:invoices.note", unattended = true }]"#;
    assert_eq!(note.outcome(&policy(BILLING, both)), "allow");
}

#[test]
fn doubt_restricts() {
    let pinned = policy(BILLING, r#"allow = ["billing:@read,id=a%20b"]"#);
    assert_outcomes(&pinned, "allow", [send("GET /v1/invoices/a%20b")]);
    assert_outcomes(&pinned, "not_granted", ["GET /v1/invoices", "GET /v1/invoices/A%20b"].map(send));
    assert!(send("GET /v1/invoices/c").denial(&pinned).next_step.contains("billing:@read,id=a%20b"));

    let denying = policy(BILLING, "allow = [\"billing:@read\"]\ndeny = [\"billing:@read,path=secret/*\"]");
    assert_outcomes(
        &denying,
        "not_granted",
        ["GET /v1/invoices", "GET /files/Secret/a", "GET /files/secret"].map(send),
    );
    assert_outcomes(&denying, "allow", [send("GET /files/secrets")]);

    let asking = "ask = [\"billing:invoices.get,id=vip\"]";
    assert_outcomes(&policy(BILLING, asking), "not_granted", [send("GET /v1/invoices/VIP")]);
    assert_outcomes(
        &policy(BILLING, &format!("{asking}\nallow = [\"billing:@read\"]")),
        "ask",
        [send("GET /v1/invoices/VIP")],
    );
}

#[test]
fn an_upgrade_needs_a_websocket_operation() {
    let policy = policy(BILLING, r#"allow = ["billing:@read", "billing:@write"]"#);
    assert_eq!(send("GET /v1/events").header("upgrade", "websocket").outcome(&policy), "allow");
    assert_eq!(send("GET /v1/invoices").header("upgrade", "websocket").outcome(&policy), "not_granted");
}

#[test]
fn every_matching_approval_rule_comes_with_the_question() {
    let rules = r#"
        [[approvals.rules]]
        for = ["billing:refunds.create"]
        when = "body.amount > 9000"
        quorum = 2
        [[approvals.rules]]
        for = ["*:@irreversible"]
        when = "body.missing"
        quorum = 3
        [[approvals.rules]]
        for = ["billing:@write"]
    "#;
    let policy = policy(&format!("{BILLING}{rules}"), SUPPORT);
    let quorums = |body: &str| match refund(body).decide(&policy) {
        Decision::Ask(asked) => asked.approval_rules().iter().map(|rule| rule.quorum).collect::<Vec<_>>(),
        other => panic!("{other:?}"),
    };
    assert_eq!([quorums(r#"{"amount": 6000}"#), quorums(r#"{"amount": 9001}"#)], [vec![3], vec![2, 3]]);
}

#[test]
fn a_summary_shows_what_was_sent() {
    let policy = policy(BILLING, SUPPORT);
    let summary = |attempt: Try| attempt.read(&policy, |call| call.summary().unwrap());
    assert_eq!(summary(refund(r#"{"amount": 40, "invoice": "in_1"}"#)), "Refund 40 on in_1");
    assert_eq!(summary(send("POST /v1/refunds?amount=9")), "Refund 9 on (not given)");
}
