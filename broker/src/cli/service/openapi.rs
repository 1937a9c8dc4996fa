//! Turns an OpenAPI 3 or Swagger 2 description into a service. Only GET and HEAD start as reads.

use std::collections::HashSet;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::Value;

use super::{Place, check, quoted};

const LARGEST_FILE: u64 = 64 << 20;
const METHODS: [&str; 8] = ["get", "head", "post", "put", "patch", "delete", "options", "query"];
const LONGEST_NAME: usize = 100;
const LONGEST_SUMMARY: usize = 120;

#[derive(Serialize)]
pub struct Imported {
    pub name: String,
    pub operations: usize,
    pub skipped: Vec<String>,
    pub toml: String,
}

pub fn import(file: &Path, place: Place) -> anyhow::Result<Imported> {
    let document = read(file)?;
    let paths = document
        .get("paths")
        .and_then(Value::as_object)
        .context("it has no `paths`, so it is not an OpenAPI description")?;
    let title =
        || Some(name_from(text(&document, "/info/title")?).to_lowercase()).filter(|name| !name.is_empty());
    let name = place.name.or_else(title).context("it has no title; name the service with --name")?;
    let url = place.url.or_else(|| server(&document)).context("it names no server; give one with --url")?;

    let key = toml_edit::Key::new(&name);
    let mut toml = format!("[services.{key}]\nurl = {}\n", quoted(&url));
    let secret = place.secret.clone().unwrap_or_else(|| format!("{name}-token"));
    if let Some(keys) = credential(&document).or(place.secret.map(|_| String::new())) {
        writeln!(toml, "credential = {{ {keys}secret = {} }}", quoted(&secret))?;
    }
    writeln!(
        toml,
        "\n# Lower a tier only for what can be undone. Raise one for a GET that acts, or that returns a credential."
    )?;
    writeln!(toml, "[services.{key}.operations]")?;

    let (mut names, mut shapes, mut skipped) = (HashSet::new(), HashSet::new(), Vec::new());
    for (path, item) in paths.iter().filter(|(path, _)| !path.starts_with("x-")) {
        let Some(item) = resolve(&document, item) else {
            skipped.push(format!("{path}: it is described in another file"));
            continue;
        };
        for (method, operation) in
            METHODS.into_iter().filter_map(|method| Some((method.to_uppercase(), item.get(method)?)))
        {
            let Some((pattern, shape)) = pattern(path) else {
                skipped.push(format!("{method} {path}: the path is not a pattern that can be matched"));
                continue;
            };
            if !shapes.insert((method.clone(), shape)) {
                skipped.push(format!("{method} {path}: an earlier operation matches the same requests"));
                continue;
            }
            let given = text(operation, "/operationId").map(name_from).filter(|name| !name.is_empty());
            let stem = given.unwrap_or_else(|| name_from(&format!("{}{path}", method.to_lowercase())));
            let numbered = (2..).map(|number| format!("{stem}-{number}"));
            let name = [stem.clone()]
                .into_iter()
                .chain(numbered)
                .find(|name| names.insert(name.clone()))
                .unwrap_or_default();
            let matches = quoted(&format!("{method} {pattern}"));
            match method.as_str() {
                "GET" | "HEAD" => writeln!(toml, "\"{name}\" = {{ match = {matches}, tier = \"read\" }}")?,
                _ => writeln!(
                    toml,
                    "\"{name}\" = {{ match = {matches}, tier = \"irreversible\", summary = {} }}",
                    quoted(&summary(operation, &method, &pattern))
                )?,
            }
        }
    }
    ensure!(
        !names.is_empty(),
        "it describes no operation{}",
        skipped.iter().map(|why| format!("\n  skipped {why}")).collect::<String>()
    );
    check(&toml)?;
    Ok(Imported { name, operations: names.len(), skipped, toml })
}

fn read(file: &Path) -> anyhow::Result<Value> {
    ensure!(file.metadata()?.len() <= LARGEST_FILE, "it is over {} MiB", LARGEST_FILE >> 20);
    let source = std::fs::read_to_string(file)?;
    let source = source.trim_start_matches('\u{feff}');
    if source.trim_start().starts_with('{') {
        return Ok(serde_json::from_str(source)?);
    }
    // The parser's own limits are set for configuration files; those on aliases stay.
    let budget = serde_saphyr::budget! { max_events: 8_000_000, max_nodes: 4_000_000, max_depth: 128, };
    Ok(serde_saphyr::from_str_with_options(
        source,
        serde_saphyr::options! { budget: budget, strict_booleans: true, },
    )?)
}

fn text<'v>(value: &'v Value, pointer: &str) -> Option<&'v str> {
    value.pointer(pointer)?.as_str()
}

fn resolve<'v>(document: &'v Value, item: &'v Value) -> Option<&'v Value> {
    text(item, "/$ref").map_or(Some(item), |target| document.pointer(target.strip_prefix('#')?))
}

fn server(document: &Value) -> Option<String> {
    let Some(url) = text(document, "/servers/0/url") else {
        return Some(format!(
            "https://{}{}",
            text(document, "/host")?,
            text(document, "/basePath").unwrap_or_default()
        ));
    };
    let variables = document.pointer("/servers/0/variables").and_then(Value::as_object).into_iter().flatten();
    let fill = |url: String, (name, variable): (&String, &Value)| {
        Some(url.replace(&format!("{{{name}}}"), text(variable, "/default")?))
    };
    variables
        .into_iter()
        .try_fold(url.to_owned(), fill)
        .filter(|url| url.contains("://") && !url.contains('{'))
}

/// The keys, besides `secret`, of the scheme that the description requires first.
fn credential(document: &Value) -> Option<String> {
    let schemes = document
        .pointer("/components/securitySchemes")
        .or(document.get("securityDefinitions"))?
        .as_object()?;
    let required = document
        .pointer("/security/0")
        .and_then(Value::as_object)
        .and_then(|names| schemes.get(names.keys().next()?));
    let scheme = resolve(document, required.or(schemes.values().next())?)?;
    Some(
        match (
            text(scheme, "/type")?,
            text(scheme, "/in"),
            text(scheme, "/scheme").map(str::to_lowercase).as_deref(),
        ) {
            ("apiKey", Some(place @ ("header" | "query")), _) => {
                format!("type = \"{place}\", name = {}, ", quoted(text(scheme, "/name")?))
            }
            ("basic", ..) | ("http", _, Some("basic")) => "type = \"basic\", user = \"USER\", ".into(),
            _ => String::new(),
        },
    )
}

/// The path as a pattern, and the same without its parameters' names.
fn pattern(path: &str) -> Option<(String, String)> {
    let is_plain =
        |text: &str| !text.contains(|c: char| c.is_whitespace() || c.is_control() || "{}*?#;\\%".contains(c));
    let (mut pattern, mut shape, mut names) = (String::new(), String::new(), HashSet::new());
    for segment in path.strip_prefix('/').filter(|_| !path.contains("//"))?.split('/') {
        // A segment with several parameters becomes one.
        let Some((before, (inner, after))) =
            segment.split_once('{').and_then(|(before, rest)| Some((before, rest.rsplit_once('}')?)))
        else {
            (is_plain(segment) && !matches!(segment, "." | "..")).then_some(())?;
            pattern += &format!("/{segment}");
            shape += &format!("/{segment}");
            continue;
        };
        let name = name_from(inner).replace('.', "_");
        (is_plain(before) && is_plain(after) && !name.is_empty() && names.insert(name.clone()))
            .then_some(())?;
        pattern += &format!("/{before}{{{name}}}{after}");
        shape += &format!("/{before}{{}}{after}");
    }
    Some((pattern, shape))
}

fn name_from(text: &str) -> String {
    let words = |part: &str| {
        part.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join("-")
    };
    let parts: Vec<String> = text.split(['/', '.']).map(words).filter(|part| !part.is_empty()).collect();
    parts.join(".").chars().take(LONGEST_NAME).collect()
}

/// The description's own words, then the request, which has the parameters.
fn summary(operation: &Value, method: &str, pattern: &str) -> String {
    let given = text(operation, "/summary").unwrap_or_default().replace(['{', '}'], "");
    let words: String =
        given.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(LONGEST_SUMMARY).collect();
    let words = keyleash_sdk::printable(words.trim_end_matches('.')).replace(['{', '}'], "");
    if words.is_empty() { format!("{method} {pattern}") } else { format!("{words}: {method} {pattern}") }
}
