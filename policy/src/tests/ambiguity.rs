use super::*;

const READS: &str = r#"allow = ["billing:@read"]"#;

#[test]
fn paths_that_servers_resolve_are_refused() {
    let paths = [
        "../v1",
        "%2e%2e/v1",
        ".%2E/v1",
        "a/./b",
        "a/..",
        "..;x/v1",
        "..%3Bx/v1",
        "..%2Fv1",
        "..%5Cv1",
        "%252e%252e/v1",
        "a//b",
        "a;b",
        "a\\b",
        "a%00",
        "a%0A",
        "a%zz",
        "a%",
        "%C0%AE",
    ];
    assert_outcomes(
        &policy(BILLING, READS),
        "request_ambiguous",
        paths.map(|path| send(&format!("GET /files/{path}"))),
    );
    assert_outcomes(
        &policy(BILLING, READS),
        "allow",
        ["GET /files/.env", "GET /files/a..b/", "GET /files/100%25", "GET /files/"].map(send),
    );
}

#[test]
fn an_encoded_slash_passes_when_both_readings_agree() {
    let reads = policy(BILLING, READS);
    assert_outcomes(&reads, "allow", ["GET /files/@team%2fpkg", "GET /files/a%2Fb/c"].map(send));
    assert_outcomes(
        &reads,
        "request_ambiguous",
        ["GET /v1/invoices/7%2Fexport", "GET /v1/invoices/7%2Fvoid"].map(send),
    );

    let keeping = policy(&BILLING.replacen("url =", "keeps_encoded_slashes = true\nurl =", 1), READS);
    assert_outcomes(&keeping, "allow", [send("GET /v1/invoices/group%2Frepo")]);
    assert_outcomes(&keeping, "request_ambiguous", [send("GET /v1/invoices/7%2Fexport")]);
}

#[test]
fn a_catch_all_does_not_hide_a_stricter_operation() {
    let policy = policy(BILLING, READS);
    assert_outcomes(&policy, "not_granted", ["GET /files/admin", "GET /files/%61dmin"].map(send));
    assert_outcomes(
        &policy,
        "request_ambiguous",
        ["GET /files/ADMIN", "GET /files/admin/", "GET /files/Admin%2F"].map(send),
    );
}

#[test]
fn overrides_are_refused() {
    let policy = policy(BILLING, r#"allow = ["billing:@write"]"#);
    let note = || send("POST /v1/invoices/1/notes");
    let headers = [
        "X-HTTP-Method-Override",
        "x_http_method_override",
        "X-Method-Override",
        "X-Original-URL",
        "X-Rewrite-Url",
    ];
    assert_outcomes(&policy, "request_ambiguous", headers.map(|name| note().header(name, "DELETE")));
    assert_outcomes(
        &policy,
        "request_ambiguous",
        ["_method=x", "a=1&%5FMETHOD=x", "a=1;_method=x"]
            .map(|query| send(&format!("POST /v1/invoices/1/notes?{query}"))),
    );
    assert_outcomes(&policy, "request_ambiguous", [note().form("a=1&_method=DELETE")]);
    assert_outcomes(&policy, "allow", [note().form("a=1&a=2&text=_method&payment_method=x")]);
}

#[test]
fn a_streamed_form_is_watched_however_it_is_cut() {
    let policy = policy(BILLING, "");
    let passes = |label: &str, body: &str, size: usize| {
        let watch = send("POST /v1/refunds")
            .header("content-type", label)
            .describe(&policy, |call| Ok(call.form_watch()));
        let mut watch = watch.unwrap().unwrap();
        body.as_bytes().chunks(size).all(|chunk| watch.feed(chunk).is_ok())
    };
    let part = |name: &str| {
        format!("--b\r\nContent-Disposition: form-data; name={name}\r\n\r\n<input name=\"_method\">\r\n--b--")
    };
    for size in 1..40 {
        assert!(!passes(
            "application/x-www-form-urlencoded",
            &format!("a={}&%5Fmethod=PUT", "x".repeat(500)),
            size
        ));
        assert!(passes("application/x-www-form-urlencoded", "_methods=a&b=_method=", size));
        assert!(!passes("multipart/form-data; boundary=b", &part("\"_method\""), size));
        assert!(!passes("multipart/form-data; boundary=b", &part("_method"), size));
        assert!(passes("multipart/form-data; boundary=b", &part("\"_methods\""), size));
    }
    for padding in [300, 5000] {
        let padded = part("_method").replacen("; name", &format!("; x={}; name", "x".repeat(padding)), 1);
        assert!(!passes("multipart/form-data; boundary=b", &padded, 100));
    }
}

fn unclear_notes() -> Vec<Try> {
    let note = |query: &str| send(&format!("POST /v1/invoices/1/notes{query}"));
    vec![
        note("").json(r#"{"force": false, "force": true}"#),
        note("").json(r#"{"force": false, "\u0066orce": true}"#),
        note("").json(r#"{"force": false, "FORCE": true}"#),
        note("").json(r#"{"a": [{"b": 1, "b": 2}]}"#),
        note("").json(r#"{"force": false"#),
        note("").json(r#"{"force": false} {"force": true}"#),
        note("").json("[".repeat(100) + &"]".repeat(100)),
        note("").json("{}").header("content-type", "text/plain"),
        note("").body("application/json; charset=utf-7", "{}"),
        note("").form("force=0&force=1"),
        note("").form("force=0&force[]=1"),
        note("").form("a=0;force=1"),
        note("?force=true").json(r#"{"force": false}"#),
        note("?a=1&a=2").json("{}"),
    ]
}

#[test]
fn content_that_a_rule_reads_must_be_clear() {
    let rules = r#"allow = ["billing:@write"]
        deny = [{ grant = "billing:@write", when = "has(body.force) && body.force" }]"#;
    let policy = policy(BILLING, rules);
    assert_outcomes(&policy, "request_ambiguous", unclear_notes());
    let note = send("POST /v1/invoices/1/notes");
    assert_outcomes(
        &policy,
        "request_ambiguous",
        [note.clone().json(r#"{"Force": true}"#), send("POST /v1/invoices/1/notes?force=true")],
    );
    assert_outcomes(&policy, "not_granted", [note.clone().form(r#"{"force": true}"#)]);
    assert_outcomes(&policy, "allow", [note.json(r#"{"flags": {"-c": 1, "-C": 2}}"#)]);
}

#[test]
fn an_unclear_label_does_not_hide_a_body_that_shadows_the_query() {
    let policy = policy(BILLING, r#"allow = [{ grant = "billing:@read", when = "query.view == 'short'" }]"#);
    let list = || send("GET /v1/invoices?view=short");
    let (json, form) = (r#"{"view": "full"}"#, "view=full");
    let shadowed = [
        list().json(json),
        list().body("application/json; charset=latin1", json),
        list().form(form).header("content-type", "text/plain"),
    ];
    assert_outcomes(&policy, "request_ambiguous", shadowed);
    assert_outcomes(&policy, "allow", [list(), list().body("application/json; charset=latin1", "")]);
}

#[test]
fn content_that_an_approver_reads_must_be_clear() {
    let policy = policy(BILLING, r#"ask = ["billing:@write"]"#);
    assert_outcomes(&policy, "request_ambiguous", unclear_notes());
    assert_outcomes(&policy, "ask", [send("POST /v1/invoices/1/notes").body("image/png", [0x89, 0, 0xff])]);
}

#[test]
fn a_body_of_too_many_values_is_refused() {
    let policy = policy(BILLING, r#"ask = ["billing:@write"]"#);
    let note = || send("POST /v1/invoices/1/notes");
    for attempt in
        [note().json(format!("[{}0]", "0,".repeat(1_000_000))), note().form(&"&".repeat(1_000_000))]
    {
        assert!(attempt.denial(&policy).detail.contains("more than 1000000 values"));
    }
}
