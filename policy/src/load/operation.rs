//! Compiles one entry of `[services.NAME.operations]`.

use super::matches::{self, Match};
use crate::expression::Expression;
use crate::problem::Fault;
use crate::protocol::Protocol;
use crate::route::Route;
use crate::settings::OperationTable;
use crate::summary::Summary;
use crate::{Operation, Service, Tier};

/// `shared` are the parameters that come from the host, and `learned` those that come with an id.
pub(super) fn add(
    service: &mut Service,
    name: &str,
    table: OperationTable,
    shared: &[String],
    learned: &[String],
) -> Result<(), Fault> {
    let index = service.operations.len();
    let mut operation = Operation {
        service: service.name.clone(),
        name: name.into(),
        tier: table.tier.unwrap_or(Tier::Irreversible),
        matches: Vec::new(),
        websocket: table.websocket.unwrap_or(false),
        range: table.range.unwrap_or(false),
        cookies: table.cookies.unwrap_or(false),
        incidental: table.incidental.unwrap_or(false),
        permission: table.permission.clone(),
        params: [shared, if table.id.is_some() { learned } else { &[] }].concat(),
        takes_arguments: service.is_local,
        keys: Vec::new(),
        summary: None,
        when: None,
        derived: Vec::new(),
        id: table.id.clone(),
        ids: table.ids.clone().unwrap_or_default(),
    };
    let matches = compile(&mut operation, table);
    let is_conditional = operation.when.is_some();
    // Added even if faulty, so that the fault is not reported again for each grant that names it.
    service.operations.push(operation);

    for Match { method, pattern, target } in matches? {
        let router = if target.protocol.is_git() { &mut service.git_router } else { &mut service.router };
        let routes = router.entry(&method, &pattern);
        for route in routes.iter() {
            let Some(rival) = service.operations.get(route.operation) else { continue };
            let is_tie =
                route.target == target && (rival.name == name || (!is_conditional && rival.when.is_none()));
            let is_mixed = route.target.protocol != target.protocol
                || (target.protocol != Protocol::Http && !route.pattern.names().eq(pattern.names()));
            if is_tie || is_mixed {
                return Err(Fault::new(format!(
                    "`{name}` and `{}` match the same {method} requests",
                    rival.name
                ))
                .help("keep one of them, or tell them apart with `when`"));
            }
        }
        routes.push(Route { operation: index, pattern, target });
    }
    Ok(())
}

fn compile(operation: &mut Operation, table: OperationTable) -> Result<Vec<Match>, Fault> {
    operation.matches = table.matches.map(|matches| matches.into_list()).unwrap_or_default();
    if operation.matches.is_empty() {
        return Err(Fault::new("missing key `match`").help(
            "for example: match = \"GET /v1/items/{id}\"; a local action belongs in a service with no `url`",
        ));
    }
    let mut matches = Vec::new();
    for text in &operation.matches {
        matches.extend(matches::parse(text)?);
    }
    operation.params.extend(
        matches.iter().flat_map(Match::params).map(str::to_owned).chain(table.params.keys().cloned()),
    );
    operation.params.sort();
    operation.params.dedup();
    operation.keys =
        matches.iter().map(|found| found.target.key.clone()).filter(|key| !key.is_empty()).collect();
    operation.takes_arguments |=
        matches.iter().any(|found| matches!(found.target.protocol, Protocol::Graphql | Protocol::Mcp));

    if table.tier.is_none() {
        return Err(Fault::new("missing key `tier`").help("choose read, write or irreversible"));
    }
    if operation.websocket && operation.tier == Tier::Read {
        return Err(Fault::new("a WebSocket can send anything, so its tier must be write or irreversible"));
    }
    if operation.incidental && operation.tier != Tier::Read {
        return Err(Fault::new("any grant covers an incidental operation, so its tier must be read"));
    }
    operation.when = table.when.as_deref().map(Expression::parse).transpose()?;
    for (name, source) in table.params {
        operation.derived.push((name, Expression::parse(&source)?));
    }
    operation.summary =
        table.summary.map(|text| Summary::parse(&text, |name| operation.may_have(name))).transpose()?;
    Ok(matches)
}
