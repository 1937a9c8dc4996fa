//! Reads an operation's `match`.

use http::Method;

use crate::problem::Fault;
use crate::protocol::{Protocol, Target, git, mcp};
use crate::route::Pattern;

pub(super) struct Match {
    pub method: Method,
    pub pattern: Pattern,
    pub target: Target,
}

impl Match {
    pub fn params(&self) -> impl Iterator<Item = &str> {
        let own: &[&str] = match (self.target.protocol, self.target.key.as_str()) {
            (Protocol::GitPush, git::PUSH | git::PUSH_PROTECTED | git::DELETE) => &["ref", "old", "new"],
            (Protocol::GitPush, git::PUSH_OPTION) => &["option"],
            (Protocol::Mcp, mcp::READ_RESOURCE) => &["uri"],
            (Protocol::Mcp, mcp::GET_PROMPT) => &["name"],
            _ => &[],
        };
        self.pattern.names().chain(own.iter().copied())
    }
}

pub(super) fn parse(text: &str) -> Result<Vec<Match>, Fault> {
    let one = |method: Method, path: &str, target: Target| {
        Ok(Match { method, pattern: Pattern::parse(path)?, target })
    };
    let invalid = |example: &str| {
        Err(Fault::new(format!("`{text}` is not a match")).help(format!("for example: \"{example}\"")))
    };
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        ["graphql", path, kind @ ("query" | "mutation" | "subscription"), field] => {
            let (field, only) = match field.strip_suffix('}').and_then(|field| field.split_once('{')) {
                Some((field, only)) => (field, Some(only.split(',').map(str::to_owned).collect())),
                None => (field, None),
            };
            Ok(vec![one(
                Method::POST,
                path,
                Target { only, ..Target::new(Protocol::Graphql, format!("{kind} {field}")) },
            )?])
        }
        ["graphql", ..] => invalid("graphql /graphql mutation createIssue"),
        ["mcp", path, mcp::SESSION] => [
            (Method::POST, Protocol::Mcp),
            (Method::GET, Protocol::McpSession),
            (Method::DELETE, Protocol::McpSession),
        ]
        .into_iter()
        .map(|(method, protocol)| one(method, path, Target::new(protocol, mcp::SESSION)))
        .collect(),
        ["mcp", path, name] if name != "tools/call" => {
            Ok(vec![one(Method::POST, path, Target::new(Protocol::Mcp, mcp::key(name)))?])
        }
        ["mcp", ..] => invalid("mcp /mcp delete_file"),
        ["git", path, name] if let Some(steps) = git_steps(name) => {
            let paths = |end: &str| [format!("{path}/{end}"), format!("{path}.git/{end}")];
            let routes = steps.iter().flat_map(|(method, end, protocol)| {
                paths(end)
                    .map(|path| one(method.clone(), &path, Target::new(*protocol, format!("git.{name}"))))
            });
            routes.collect()
        }
        ["git", ..] => invalid("git /{owner}/{repo} fetch"),
        [super::tunnel::TUNNEL] => Ok(vec![one(Method::CONNECT, "/", Target::new(Protocol::Http, ""))?]),
        [methods, path] => {
            methods.split('|').map(|name| one(method(name)?, path, Target::new(Protocol::Http, ""))).collect()
        }
        _ => invalid("GET /v1/items/{id}"),
    }
}

fn git_steps(name: &str) -> Option<Vec<(Method, &'static str, Protocol)>> {
    let refs = (Method::GET, "info/refs", Protocol::GitRefs);
    let push = (Method::POST, "git-receive-pack", Protocol::GitPush);
    match format!("git.{name}").as_str() {
        git::FETCH => Some(vec![refs, (Method::POST, "git-upload-pack", Protocol::GitFetch)]),
        git::DISCOVER => Some(vec![refs, push]),
        git::PUSH | git::PUSH_PROTECTED | git::PUSH_OPTION | git::DELETE => Some(vec![push]),
        _ => None,
    }
}

/// TRACE is left out: it would echo the credential.
fn method(name: &str) -> Result<Method, Fault> {
    const METHODS: [&str; 16] = [
        "GET",
        "HEAD",
        "POST",
        "PUT",
        "PATCH",
        "DELETE",
        "OPTIONS",
        "QUERY",
        "PROPFIND",
        "PROPPATCH",
        "MKCOL",
        "COPY",
        "MOVE",
        "LOCK",
        "UNLOCK",
        "REPORT",
    ];
    let method = METHODS
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(name))
        .and_then(|known| known.parse().ok());
    method.ok_or_else(|| Fault::new(format!("unknown method `{name}`")).nearest(name, METHODS))
}
