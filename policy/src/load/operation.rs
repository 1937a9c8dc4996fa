//! Compiles one entry of `[services.NAME.operations]`.

use http::Method;

use crate::expression::Expression;
use crate::mount::Mount;
use crate::problem::Fault;
use crate::route::{Pattern, Route};
use crate::settings::OperationTable;
use crate::summary::Summary;
use crate::{Operation, Service, Tier};

pub(super) fn add(
    service: &mut Service,
    mounts: &[Mount],
    name: &str,
    table: OperationTable,
) -> Result<(), Fault> {
    // Added first, so that a fault here is not reported again for each grant that names the operation.
    let index = service.operations.len();
    let mut operation = Operation {
        service: service.name.clone(),
        name: name.into(),
        tier: table.tier.unwrap_or(Tier::Irreversible),
        matches: Vec::new(),
        websocket: table.websocket.unwrap_or(false),
        range: table.range.unwrap_or(false),
        cookies: table.cookies.unwrap_or(false),
        params: mounts.iter().filter_map(Mount::param_name).map(str::to_owned).collect(),
        summary: None,
        when: None,
        derived: Vec::new(),
    };
    let routes = compile(&mut operation, table);
    let is_conditional = operation.when.is_some();
    service.operations.push(operation);

    for (method, pattern) in routes? {
        let routes = service.router.entry(&method, &pattern);
        let mut rivals = routes.iter().filter_map(|route| service.operations.get(route.operation));
        if let Some(rival) =
            rivals.find(|rival| rival.name == name || (!is_conditional && rival.when.is_none()))
        {
            return Err(Fault::new(format!(
                "`{name}` and `{}` match the same {method} requests",
                rival.name
            ))
            .help("remove one, or tell them apart with `when`"));
        }
        routes.push(Route { operation: index, pattern });
    }
    Ok(())
}

fn compile(operation: &mut Operation, table: OperationTable) -> Result<Vec<(Method, Pattern)>, Fault> {
    operation.matches = table.matches.map(|matches| matches.into_list()).unwrap_or_default();
    if operation.matches.is_empty() {
        return Err(Fault::new("missing key `match`").help("for example: match = \"GET /v1/items/{id}\""));
    }
    let mut routes = Vec::new();
    for text in &operation.matches {
        routes.extend(parse_match(text)?);
    }
    operation.params.extend(routes.iter().flat_map(|(_, pattern)| pattern.names()).map(str::to_owned));
    operation.params.extend(table.params.keys().cloned());
    operation.params.sort();
    operation.params.dedup();

    if table.tier.is_none() {
        return Err(Fault::new("missing key `tier`").help("choose read, write or irreversible"));
    }
    if operation.websocket && operation.tier == Tier::Read {
        return Err(Fault::new("a WebSocket can send anything, so its tier must be write or irreversible"));
    }
    operation.when = table.when.as_deref().map(Expression::parse).transpose()?;
    for (name, source) in table.params {
        operation.derived.push((name, Expression::parse(&source)?));
    }
    let is_param = |name: &str| operation.params.iter().any(|known| known == name);
    operation.summary = table.summary.map(|text| Summary::parse(&text, is_param)).transpose()?;
    Ok(routes)
}

/// `GET /path`, or `GET|POST /path`.
fn parse_match(text: &str) -> Result<Vec<(Method, Pattern)>, Fault> {
    let invalid = || {
        Fault::new(format!("`{text}` is not a match"))
            .help("write a method and a path: \"GET /v1/items/{id}\"")
    };
    let [methods, path] = text.split_whitespace().collect::<Vec<_>>()[..] else { return Err(invalid()) };
    let pattern = Pattern::parse(path)?;
    methods.split('|').map(|name| Ok((parse_method(name)?, pattern.clone()))).collect()
}

/// TRACE is left out: it would echo the credential.
fn parse_method(name: &str) -> Result<Method, Fault> {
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
