use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::*;

const GRANTS: [&str; 10] = [
    "billing:@read",
    "billing:@write",
    "billing:@read,id=a*",
    "billing:invoices.get,id=ab",
    "billing:invoices.note,id=a*",
    "billing:invoices.export",
    "billing:files.get,path=a/*",
    "billing:files.get",
    "billing:files.admin",
    "billing:refunds.create",
];

fn rules(most: usize, extras: &'static [&'static str]) -> impl Strategy<Value = String> {
    let rule = (select(&GRANTS[..]), select(extras))
        .prop_map(|(grant, extra)| format!("{{ grant = \"{grant}\"{extra} }}"));
    prop::collection::vec(rule, 0..most).prop_map(|rules| rules.join(", "))
}

fn agent() -> impl Strategy<Value = String> {
    const WHEN: &[&str] = &["", "", "", "", ", when = 'has(body.n) && body.n > 5'"];
    let lists = (
        rules(14, &["", "", ", unattended = true", ", when = '!has(body.n) || body.n < 9'"]),
        rules(4, WHEN),
        rules(2, WHEN),
    );
    (lists, select(&["write", "irreversible"][..])).prop_map(|((allow, ask, deny), tier)| {
        format!("allow = [{allow}]\nask = [{ask}]\ndeny = [{deny}]\napprove_from = \"{tier}\"\n")
    })
}

fn tries() -> Vec<Try> {
    let gets = [
        "/v1/invoices",
        "/v1/invoices/ab",
        "/v1/invoices/AB",
        "/v1/invoices/a%2Fexport",
        "/v1/invoices/a/export",
        "/files/a/b",
        "/files/admin",
        "/files/Admin/",
    ];
    let posts = ["/v1/refunds", "/v1/invoices/a/notes"].into_iter().flat_map(|path| {
        [r#"{"n": 1}"#, r#"{"n": 7}"#, r#"{"n": "x"}"#, r#"{"n": 1, "n": 99}"#]
            .map(|body| send(&format!("POST {path}")).json(body))
    });
    gets.into_iter().map(|path| send(&format!("GET {path}"))).chain(posts).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_chain_decides_more_loosely_than_its_parent(
        (a, b) in (agent(), agent()),
        links in prop::collection::vec((select(&["a", "b"][..]), prop::option::of(subsequence(&GRANTS[..], 1..10))), 2..5),
    ) {
        let policy = policy(BILLING, &format!("{a}[agents.b]\nowner = \"team\"\n{b}"));
        let scopes: Vec<Option<Scope>> = links.iter().map(|(_, grants)| grants.as_ref().map(|grants| scope(&grants.join(" ")))).collect();
        let chain: Vec<Link<'_>> = links.iter().zip(&scopes).map(|((agent, _), scope)| Link { agent, scope: scope.as_ref() }).collect();
        for attempt in tries() {
            let strictness = |depth: usize| match attempt.decide_for(&policy, &chain[..depth]) {
                Decision::Allow(_) => 0,
                Decision::Ask(_) => 1,
                Decision::Deny(_) => 2,
            };
            prop_assert!((1..=chain.len()).map(strictness).is_sorted(), "{attempt:?}");
        }
    }
}

const TWO_AGENTS: &str = r#"
allow = ["billing:@read", "billing:invoices.note,id=a*"]
ask = ["billing:refunds.create"]
deny = ["billing:files.get,path=secret/*"]
[agents.b]
owner = "team"
allow = ["billing:@write", "billing:invoices.get"]
approve_from = "write"
"#;

#[test]
fn a_call_must_pass_every_link() {
    let policy = policy(BILLING, TWO_AGENTS);
    let decide = |line: &str, link: Link<'_>| outcome(&send(line).decide_for(&policy, &[ROOT[0], link]));
    let handed = Link { agent: "b", scope: None };
    let lines =
        ["GET /v1/invoices/1", "GET /v1/invoices", "POST /v1/invoices/a/notes", "POST /v1/invoices/b/notes"];
    assert_eq!(lines.map(|line| decide(line, handed)), ["allow", "not_granted", "ask", "not_granted"]);
    assert_eq!(
        decide(lines[0], Link { agent: "a", scope: Some(&scope("billing:invoices.list")) }),
        "not_granted"
    );
    assert_eq!(decide(lines[0], Link { agent: "gone", scope: None }), "not_granted");
}

#[test]
fn minting_refuses_what_is_plainly_lacking() {
    let policy = policy(BILLING, TWO_AGENTS);
    for text in [
        "billing:@read billing:refunds.create",
        "billing:invoices.note,id=ab*",
        "billing:files.get",
        "billing:@read,id=1",
    ] {
        assert_eq!(policy.check_scope(&[], "a", &scope(text)), Ok(()));
    }
    let wide = [
        "billing:@write",
        "billing:invoices.note",
        "billing:invoices.note,id=b",
        "billing:*",
        "billing:@irreversible",
        "other:@read",
        "billing:none",
        "billing:files.get,path=secret/a",
    ];
    for text in wide {
        assert!(policy.check_scope(&[], "a", &scope(text)).is_err(), "{text}");
    }
    let parent = scope("billing:invoices.get,id=1*");
    let check = |text: &str| {
        policy.check_scope(&[Link { agent: "a", scope: Some(&parent) }], "b", &scope(text)).is_ok()
    };
    assert_eq!(
        ["billing:invoices.get,id=12", "billing:invoices.get", "billing:@read"].map(check),
        [true, false, false]
    );
}

#[test]
fn the_grants_of_a_chain_are_those_that_all_links_share() {
    let policy = policy(BILLING, TWO_AGENTS);
    assert_eq!(
        policy.grants(ROOT),
        ["billing:@read", "billing:invoices.note,id=a*", "billing:refunds.create"]
    );
    assert_eq!(
        policy.grants(&[ROOT[0], Link { agent: "b", scope: None }]),
        ["billing:invoices.note,id=a*", "billing:invoices.get"]
    );
    assert_eq!(
        policy.grants(&[Link { agent: "a", scope: Some(&scope("billing:files.get,path=a")) }]),
        ["billing:files.get,path=a"]
    );
}
