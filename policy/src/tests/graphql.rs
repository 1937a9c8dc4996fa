use serde_json::{Value, json};

use super::*;

const API: &str = r#"
[services.api]
url = "https://api.test"
[services.api.operations]
get = { match = "graphql /graphql query repo", tier = "read" }
create = { match = "graphql /graphql mutation createIssue", tier = "write" }
delete = { match = "graphql /graphql mutation deleteRepo", tier = "irreversible" }
"#;

const RULES: &str = r#"allow = ["api:get,name=app", "api:create,input.repo=app", "api:delete"]"#;

fn post(body: Value) -> Try {
    send("POST /graphql").json(body)
}

fn query(text: &str) -> Try {
    post(json!({"query": text}))
}

#[test]
fn every_root_field_is_judged() {
    let policy = policy(API, RULES);
    let allowed = [
        r#"{ repo(name: "app") { id } }"#,
        r#"query { deleteRepo: repo(name: "\u0061pp") }"#,
        r#"{ repo(name: """app""") }"#,
        r#"mutation { createIssue(input: {repo: app}) }"#,
    ];
    assert_outcomes(&policy, "allow", allowed.map(query));
    let asked = [
        r#"mutation { createIssue(input: {repo: "app"}) createIssue: deleteRepo }"#,
        "mutation { ...A } fragment A on Mutation { ... on Mutation { ...B } } fragment B on Mutation { deleteRepo ...A }",
        "mutation { deleteRepo @skip(if: true) }",
    ];
    assert_outcomes(&policy, "ask", asked.map(query));
    let denied = [
        r#"{ a: repo(name: "app") b: repo(name: "vault") }"#,
        "{ other }",
        "{ repo }",
        r#"mutation { repo(name: "app") }"#,
    ];
    assert_outcomes(&policy, "not_granted", denied.map(query));
    assert_eq!(
        query("mutation { a: deleteRepo b: deleteRepo }").read(&policy, |call| call.irreversible_actions()),
        2
    );
}

#[test]
fn arguments_are_resolved() {
    let policy = policy(API, RULES);
    let outcome =
        |text: &str, variables: Value| post(json!({"query": text, "variables": variables})).outcome(&policy);
    let with_default = r#"query($n: String = "app") { repo(name: $n) }"#;
    assert_eq!(outcome(with_default, json!(null)), "allow");
    assert_eq!(outcome(with_default, json!({"n": "vault"})), "not_granted");
    assert_eq!(
        outcome("mutation($i: I!) { createIssue(input: $i) }", json!({"i": {"repo": "app"}})),
        "allow"
    );
    assert_eq!(
        outcome(r#"query($name: String) { repo(name: "vault") }"#, json!({"name": "app"})),
        "not_granted"
    );
    assert_eq!(outcome("{ repo(name: $n) }", json!({"n": "app"})), "not_granted");
}

#[test]
fn the_named_operation_is_the_one_judged() {
    let policy = policy(API, RULES);
    let text = r#"query A { repo(name: "app") } mutation B { deleteRepo }"#;
    let outcomes = [json!("A"), json!("B"), json!("C"), json!(null)]
        .map(|name| post(json!({"query": text, "operationName": name})).outcome(&policy));
    assert_eq!(outcomes, ["allow", "ask", "request_ambiguous", "request_ambiguous"]);
}

#[test]
fn what_could_run_differently_is_refused() {
    let policy = policy(API, RULES);
    let good = r#"{ repo(name: "app") }"#;
    let texts = [
        "{ repo(",
        "",
        "{ ...Missing }",
        r#"{ repo(name: "vault", name: "app") }"#,
        "{ repo(name: \"app\") # \r other \n }",
        r#"mutation { createIssue(input: {repo: "vault", repo: "app"}) }"#,
        r#"{ repo(name: "\ud800") }"#,
        &"{ a ".repeat(5000),
        &format!("{{ repo(name: {}) }}", "[".repeat(5000)),
        &format!("{{ {} }}", "repo ".repeat(300)),
    ];
    assert_outcomes(&policy, "request_ambiguous", texts.map(query));
    let large = json!({"query": format!("query($v: S) {{ repo(all: [{}]) }}", "$v ".repeat(2000)), "variables": {"v": "x".repeat(100_000)}});
    let bodies = [
        json!([{"query": good}]),
        json!({"query": good, "documentId": "1"}),
        json!({"query": good, "extensions": {"persistedQuery": {}}}),
        large,
    ];
    assert_outcomes(&policy, "request_ambiguous", bodies.map(post));
    assert_outcomes(
        &policy,
        "request_ambiguous",
        [
            send("POST /graphql?query=x").json(json!({"query": good})),
            send("POST /graphql").form("query={repo}"),
        ],
    );
}

#[test]
fn an_id_is_learned_only_from_the_field_that_holds_it() {
    let policy = policy("[services.gh]\npreset = \"github\"", r#"allow = ["gh:@write,owner=acme,repo=app"]"#);
    let reply = json!({"data": {"r": {"id": "R_1", "x": "X", "parent": {"id": "R_2"}, "issues": {"nodes": [{"id": "I_1"}, null]}}}});
    let learned = |selection: &str| {
        let lessons = query(&format!(r#"{{ r: repository(owner: "acme", name: "app") {{ {selection} }} }}"#))
            .read(&policy, |call| call.lessons());
        lessons.iter().flat_map(|lesson| lesson.ids(&reply)).collect::<Vec<_>>()
    };
    assert_eq!(learned("id parent { id } issues { nodes { ... on Issue { id } } }"), ["R_1", "I_1"]);
    assert_eq!(learned("x: id"), ["X"]);
    assert!(learned("id: description issues: forks { nodes { id } }").is_empty());

    let create = |id: &str| {
        query(&format!(
            r#"mutation {{ createPullRequest(owner: "acme", repo: "app", input: {{repositoryId: "{id}"}}) }}"#
        ))
        .read(&policy, |mut call| {
            call.recall(|id| {
                (id == "R_1").then(|| vec![("owner".into(), "acme".into()), ("repo".into(), "app".into())])
            });
            outcome(&call.decide(ROOT))
        })
    };
    assert_eq!([create("R_1"), create("R_2")], ["allow", "not_granted"]);
}
