use super::*;

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = format!("version = 1\n{BILLING}");
    let digest = |source: &str| Policy::parse(source).unwrap().digest().to_owned();
    assert_eq!(digest(&clean), digest(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))));
    assert_ne!(digest(&clean), digest(&clean.replace("write", "irreversible")));
}

#[test]
fn a_problem_is_shown_with_its_line_and_a_suggestion() {
    let source = "version = 1\r\n[agents.a]\r\nowner = \"team\"\r\nalow = []\r\n";
    let shown = Policy::parse(source).unwrap_err().render("keyleash.toml", source);
    assert_eq!(
        shown,
        "keyleash.toml:4:1: unknown key `alow`\n    4 | alow = []\n      | ^\n      = did you mean `allow`?\n"
    );
}

#[test]
fn each_mistake_is_named_at_its_line() {
    let agent = |line: &str| format!("{BILLING}[agents.a]\nowner = \"team\"\n{line}");
    let service = |line: &str| format!("[services.s]\nurl = \"https://s.test\"\n{line}");
    let operation = |keys: &str| format!("{BILLING}x = {{ {keys} }}");
    let secret = |hosts: &str| format!("[services.s]\ncredential = {{ secret = \"key\" }}\n{hosts}");
    let cases = [
        (agent(r#"allow = ["billing:*"]"#), "granted by name"),
        (agent(r#"allow = ["*"]"#), "granted by name"),
        (agent(r#"ask = ["billing:@irreversible"]"#), "granted by name"),
        (agent(r#"allow = ["biling:@read"]"#), "did you mean `billing`"),
        (agent(r#"deny = ["billing:invoice.get"]"#), "did you mean `invoices.get`"),
        (agent(r#"allow = ["billing:files.get,pth=a"]"#), "did you mean `path`"),
        (agent(r#"allow = ["billing:files.get,path=*.md"]"#), "only end a value"),
        (agent(r#"allow = [{ grant = "billing:@read", wen = "true" }]"#), "did you mean `when`"),
        (agent(r#"allow = [{ grant = "billing:@read", when = "bdy.a" }]"#), "did you mean `body`"),
        (agent(r#"allow = [{ grant = "billing:@read", when = "body.a <" }]"#), "not valid CEL"),
        (agent(r#"allow = [{ grant = "billing:@read", when = "body.a.lenght()" }]"#), "unknown function"),
        (agent(r#"ask = [{ grant = "billing:@read", unattended = true }]"#), "only in `allow`"),
        (agent(r#"ttl = "2h""#), "from 1s to 1h"),
        (agent(r#"max_task = "soon""#), "not a duration"),
        (agent(r#"rate = "0/s""#), "not a rate"),
        (agent("budget = { call = 1 }"), "did you mean `calls`"),
        ("[agents.a]".into(), "no `owner`"),
        (operation(r#"match = "GET /v1/invoices/{other}", tier = "read""#), "match the same"),
        (operation(r#"match = "GET /a", tier = "raed""#), "did you mean `read`"),
        (operation(r#"match = "GET /a""#), "missing key `tier`"),
        (operation(r#"match = "TRACE /a", tier = "read""#), "unknown method"),
        (operation(r#"match = "GET /a/*", tier = "read""#), "{*name}"),
        (operation(r#"match = "GET /a", tier = "read", websocket = true"#), "write or irreversible"),
        (operation(r#"match = "GET /a", tier = "read", summary = "{id}""#), "not a parameter"),
        (operation(r#"match = "mcp /v1/refunds tool", tier = "read""#), "match the same"),
        (service(r#"preset = "githb""#), "did you mean `github`"),
        (service(r#"credential = { secrt = "a" }"#), "did you mean `secret`"),
        (service("[services.t]\nurl = \"https://S.test:443/\""), "already has this host"),
        (secret(r#"url = "http://s.test""#), "in the clear"),
        (secret(r#"hosts = ["*.com"]"#), "anyone can own"),
        (secret(r#"hosts = ["*.co.uk"]"#), "anyone can own"),
        (secret(r#"hosts = ["*"]"#), "anyone can own"),
        (secret(r#"url = "https://user:key@s.test""#), "user name"),
        ("server = { gateway = \"0.0.0.0:7700\" }".into(), "needs TLS"),
        ("[[approvals.rules]]\nfor = [\"*\"]\nquorum = 2\napprovers = [\"a\", \"a\"]".into(), "too few"),
    ];
    for (tables, expected) in cases {
        let source = format!("version = 1\n{tables}");
        let problems = Policy::parse(&source).map(drop).expect_err(&source);
        assert!(problems.to_string().contains(expected), "{source}\n{problems}");
        assert!(
            problems.iter().any(|problem| problem.line == source.lines().count()) || tables.contains("mcp"),
            "{source}\n{problems}"
        );
    }
    for source in ["", "version = 2"] {
        assert!(Policy::parse(source).unwrap_err().to_string().contains("version"));
    }
}

#[test]
fn a_credential_may_stay_on_loopback_or_under_one_domain() {
    for hosts in [
        "url = \"http://127.0.0.1:1\"",
        "url = \"http://s.test\"\nconnect_to = \"localhost:1\"",
        "hosts = [\"*.s.co.uk\"]",
    ] {
        assert!(
            policy(&format!("[services.s]\ncredential = {{ secret = \"key\" }}\n{hosts}"), "").services()[0]
                .credential
                .is_some()
        );
    }
}

#[test]
fn units_are_read_as_people_write_them() {
    let policy = policy("", "max_task = \"7d\"\nrate = \"600/m\"");
    let agent = policy.agent("a").unwrap();
    assert_eq!(agent.max_task.as_secs(), 7 * 86_400);
    assert_eq!(agent.rate.map(|rate| (rate.count.get(), rate.per.as_secs())), Some((600, 60)));
}
