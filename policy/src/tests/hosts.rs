use super::*;
use crate::Authority;

fn authority(text: &str) -> Authority {
    Authority::parse(text, 443).unwrap()
}

#[test]
fn spellings_of_one_host_agree() {
    for text in ["API.test", "api.test.", "api.test:443"] {
        assert_eq!(authority(text).to_string(), "api.test:443");
    }
    assert_eq!(authority("[2001:DB8:0::1]:8443").to_string(), "[2001:db8::1]:8443");
}

#[test]
fn malformed_hosts_are_refused() {
    let texts = [
        "",
        ".",
        "[api.test]",
        "a\0.test",
        "user@api.test",
        "api.test:65537",
        "api.test:0",
        "api.test:",
        "api.test:+1",
        "a..test",
        "::1",
        "[[::1]]",
        "[fe80::1%eth0]",
        "0x7f.1",
        "2130706433",
        "127.1",
        "010.0.0.1",
        "é.test",
        "a.test/b",
        "a.test..",
        "*.test",
    ];
    for text in texts {
        assert!(Authority::parse(text, 443).is_err(), "{text:?}");
    }
}

#[test]
fn rules_follow_a_service_across_its_hosts_and_no_further() {
    let services = BILLING.replacen("url =", "hosts = [\"EU.billing.test\", \"*.good.test\"]\nurl =", 1);
    let policy = policy(&services, r#"ask = ["billing:@read"]"#);
    let get = |origin: &str| send(&format!("GET {origin}/v1/invoices"));
    assert_outcomes(
        &policy,
        "ask",
        ["https://billing.test", "https://eu.billing.test.", "https://a.b.good.test"].map(get),
    );
    let others = [
        "https://billing.test:8443",
        "http://billing.test",
        "http://billing.test:443",
        "https://notgood.test",
        "https://good.test",
    ];
    assert_outcomes(&policy, "host_not_allowed", others.map(get));
}

#[test]
fn a_tunnel_needs_a_grant_on_the_host() {
    let policy = policy(
        &format!("{BILLING}[services.web]\npreset = \"web\""),
        r#"allow = ["billing:@read", "web:get,host=docs.test"]"#,
    );
    let reaches = |host: &str, chain: &[Link<'_>]| policy.reaches(&authority(host), chain).is_ok();
    assert!(reaches("billing.test", ROOT) && reaches("docs.test", ROOT));
    assert!(
        !reaches("other.test", ROOT) && !reaches("billing.test:444", ROOT) && !reaches("billing.test", &[])
    );
    assert!(!reaches("billing.test", &[ROOT[0], Link { agent: "a", scope: Some(&scope("web:get")) }]));
}

#[test]
fn base_paths_divide_a_host() {
    let service = |name: &str, path: &str| {
        format!(
            "[services.{name}]\nurl = \"https://api.test{path}\"\noperations.get = {{ match = \"GET /{{*rest}}\", tier = \"read\" }}\n"
        )
    };
    let policy = policy(&(service("open", "/") + &service("private", "/admin/")), r#"allow = ["open:get"]"#);
    assert_outcomes(&policy, "allow", ["GET /", "GET /administer"].map(send));
    assert_outcomes(&policy, "not_granted", ["GET /admin", "GET /admin/a"].map(send));
    assert_outcomes(&policy, "request_ambiguous", ["GET /Admin/a", "GET /admin%2Fa"].map(send));
    let located = ["/s/private/a", "/s/private", "/s/open", "/s/none/a"]
        .map(|path| policy.locate(path).ok().map(|(_, path)| path));
    assert_eq!(located.each_ref().map(Option::as_deref), [Some("/admin/a"), Some("/admin"), Some("/"), None]);
}
