use serde_json::{Value, json};

use super::*;

const SERVER: &str = r#"
[services.files]
url = "https://files.test"
[services.files.operations]
read = { match = "mcp /mcp read_file", tier = "read" }
write = { match = "mcp /mcp write_file", tier = "write" }
delete = { match = "mcp /mcp delete_file", tier = "irreversible" }
resources = { match = "mcp /mcp resources/read", tier = "read" }
prompts = { match = "mcp /mcp prompts/get", tier = "read" }
"#;

const RULES: &str = r#"
allow = ["files:read,path=/work/*", "files:resources,uri=docs://*", { grant = "files:write", when = "params.size < 10" }]
deny = ["files:read,path=/work/secret"]
"#;

fn message(method: &str, params: Value) -> Try {
    send("POST /mcp").json(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
}

fn tool(name: &str, arguments: Value) -> Try {
    message("tools/call", json!({"name": name, "arguments": arguments}))
}

#[test]
fn arguments_are_open_to_pins_and_conditions() {
    let policy = policy(SERVER, RULES);
    assert_outcomes(
        &policy,
        "allow",
        [tool("read_file", json!({"path": "/work/a"})), tool("write_file", json!({"size": 9}))],
    );
    let paths = [
        json!("/etc/passwd"),
        json!("/work/../etc"),
        json!("/work//secret/"),
        json!(["/work/a"]),
        json!(null),
    ];
    assert_outcomes(&policy, "not_granted", paths.map(|path| tool("read_file", json!({"path": path}))));
    let others = [
        tool("read_file", json!({"path": "/work/a", "Path": "/etc"})),
        tool("write_file", json!({"size": 10})),
        tool("delete_file", json!({})),
        tool("other", json!({})),
        tool("resources/read", json!({"uri": "docs://a"})),
    ];
    assert_outcomes(&policy, "not_granted", others);
    assert_outcomes(&policy, "request_ambiguous", [tool("write_file", json!({"size": 9, "SIZE": 99}))]);
}

#[test]
fn resources_and_prompts_need_grants() {
    let policy = policy(SERVER, RULES);
    let asking_for = |uri: &str| {
        [
            message("resources/read", json!({"uri": uri})),
            message("resources/subscribe", json!({"uri": uri})),
            message("completion/complete", json!({"ref": {"type": "ref/resource", "uri": uri}})),
            message("subscriptions/listen", json!({"notifications": {"resourceSubscriptions": [uri]}})),
        ]
    };
    assert_outcomes(&policy, "allow", asking_for("docs://guide"));
    assert_outcomes(&policy, "not_granted", asking_for("file:///etc/passwd"));
    assert_outcomes(
        &policy,
        "not_granted",
        [message("prompts/get", json!({"name": "p"})), message("tasks/list", json!({}))],
    );
}

#[test]
fn any_grant_covers_the_lifecycle() {
    let lifecycle = || {
        let methods = ["initialize", "server/discover", "tools/list", "notifications/initialized"]
            .map(|method| message(method, json!({})));
        methods.into_iter().chain([
            send("GET /mcp"),
            send("DELETE /mcp"),
            send("POST /mcp").json(json!({"id": 1, "result": {}})),
        ])
    };
    assert_outcomes(&policy(SERVER, "ask = [\"files:delete,path=a\"]"), "allow", lifecycle());
    assert_outcomes(&policy(SERVER, ""), "not_granted", lifecycle());
    assert_outcomes(
        &policy(SERVER, "allow = [\"files:@read\"]\ndeny = [\"files:*\"]"),
        "not_granted",
        lifecycle(),
    );
}

#[test]
fn a_message_must_read_one_way() {
    let policy = policy(SERVER, RULES);
    let read = || tool("read_file", json!({"path": "/work/a"}));
    assert_outcomes(
        &policy,
        "allow",
        [read().header("mcp-method", "tools/call").header("mcp-name", "=?base64?cmVhZF9maWxl?=")],
    );
    let unclear = [
        read().header("mcp-name", "delete_file"),
        read().header("mcp-method", "ping"),
        send("POST /mcp").json(json!([{"method": "ping"}])),
        send("POST /mcp").json(json!({"id": 1, "result": {}, "Method": "tools/call"})),
        message("tools/call", json!({"name": "read_file", "Name": "delete_file"})),
        message("tools/call", json!({})),
    ];
    assert_outcomes(&policy, "request_ambiguous", unclear);
}

#[test]
fn a_token_is_offered_only_the_tools_that_it_could_use() {
    let policy = policy(SERVER, RULES);
    let offered = |chain: &[Link<'_>]| {
        ["read_file", "write_file", "delete_file", "other"]
            .map(|tool| policy.offers_tool(&policy.services()[0], tool, chain))
    };
    assert_eq!(offered(ROOT), [true, true, false, false]);
    assert_eq!(
        offered(&[ROOT[0], Link { agent: "a", scope: Some(&scope("files:@write")) }]),
        [false, true, false, false]
    );
}

#[test]
fn a_retry_has_the_same_identity_and_nothing_else_does() {
    let identity = |id: u8, amount: &str| {
        let body = format!(
            r#"{{"id":{id},"method":"tools/call","params":{{"arguments":{{"n":{amount}}},"_meta":{{"progressToken":{id}}}}}}}"#
        );
        crate::mcp::identity(body.as_bytes()).unwrap()
    };
    assert_eq!(identity(1, "5"), identity(2, "5"));
    assert_ne!(identity(1, "100000000000000000000001"), identity(1, "100000000000000000000002"));
}
