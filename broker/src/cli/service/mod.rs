//! `service add`, `show` and `import`.

mod openapi;
mod registry;

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context as _, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use keyleash_policy::{Operation, PRESETS, Policy, Service, Tier};
use serde_json::{Value, json};

use super::Context;
use super::output::{count, table};
use crate::broker::read_policy;

#[derive(Subcommand)]
pub enum ServiceCommand {
    /// Add a ready-made service to the policy file; with no preset, list them
    Add {
        preset: Option<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Show the hosts and operations of a service or a preset; with no name, list the services
    Show { name: Option<String> },
    /// Print a service made from an OpenAPI description (JSON or YAML), for review
    Import {
        file: PathBuf,
        #[command(flatten)]
        place: Place,
        /// Also add it to the policy file
        #[arg(long)]
        write: bool,
    },
}

#[derive(Args)]
pub struct Place {
    /// What grants call it [default: the preset's name, or the description's title]
    #[arg(long)]
    name: Option<String>,
    /// Where it is, if not at the usual address
    #[arg(long)]
    url: Option<String>,
    /// The name of its secret [default: NAME-token]
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
}

impl ServiceCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Add { preset: Some(preset), place } => add(context, &preset, place).await,
            Self::Add { preset: None, .. } => {
                let presets: Vec<Value> = PRESETS
                    .iter()
                    .map(|preset| json!({ "name": preset.name, "about": preset.about() }))
                    .collect();
                context.show(&presets, |_| {
                    table(
                        ["PRESET", "ABOUT"],
                        PRESETS.map(|preset| [preset.name.into(), preset.about().into()]),
                        "",
                    )
                })
            }
            Self::Show { name } => show(context, name.as_deref()),
            Self::Import { file, place, write } => {
                let imported = openapi::import(&file, place)
                    .with_context(|| format!("cannot import {}", file.display()))?;
                if write {
                    append(context, &imported.name, &imported.toml)?;
                }
                imported
                    .skipped
                    .iter()
                    .for_each(|why| eprintln!("keyleash: skipped {}", keyleash_sdk::printable(why)));
                context.show(&imported, |imported| match write {
                    true => format!(
                        "Added {} to {}. Review the tiers of its {}.",
                        imported.name,
                        context.home.policy_file.display(),
                        count(imported.operations, "operation")
                    ),
                    false => imported.toml.clone(),
                })
            }
        }
    }
}

async fn add(context: &Context, preset: &str, place: Place) -> anyhow::Result<()> {
    let known = PRESETS.into_iter().find(|known| known.name == preset);
    let preset = known.with_context(|| {
        format!("there is no preset `{preset}`; there are {}", PRESETS.map(|known| known.name).join(", "))
    })?;
    let name = place.name.unwrap_or_else(|| preset.name.into());
    let mut toml = format!("[services.{}]\npreset = \"{}\"\n", toml_edit::Key::new(&name), preset.name);
    match registry::Kind::of(preset.name) {
        Some(kind) => toml += &kind.discover(place.url).await?,
        None => toml.extend(place.url.map(|url| format!("url = {}\n", quoted(&url)))),
    }
    let secret = place.secret.or_else(|| preset.takes_secret().then(|| format!("{name}-token")));
    toml.extend(secret.iter().map(|secret| format!("credential = {{ secret = {} }}\n", quoted(secret))));
    append(context, &name, &toml)?;
    context.show(&json!({ "name": name, "secret": secret, "toml": toml }), |_| {
        let grant = if preset.name == "web" { format!("{name}:get,host=docs.example.com") } else { format!("{name}:@read") };
        let steps = [
            secret.as_ref().map(|secret| format!("keyleash secret set {secret}")),
            Some(format!("give an agent a grant, such as allow = [\"{grant}\"]; `keyleash service show {name}` lists the operations")),
            Some("keyleash reload".into()),
        ];
        let start = format!("Added to {}:\n\n{toml}\nNext:\n", context.home.policy_file.display());
        (1..).zip(steps.into_iter().flatten()).fold(start, |text, (number, step)| format!("{text}  {number}. {step}\n"))
    })
}

/// Adds a table at the end, leaving the rest byte for byte. The file changes only if the whole then loads.
fn append(context: &Context, name: &str, toml: &str) -> anyhow::Result<()> {
    ensure!(
        read_policy(&context.home)?.service(name).is_none(),
        "the policy already has a service `{name}`; choose another with --name"
    );
    let path = context.home.policy_file.canonicalize()?;
    let before = std::fs::read_to_string(&path)?;
    let added = format!("{}\n{toml}", if before.ends_with('\n') { "" } else { "\n" });
    let after = before.clone() + &if before.contains("\r\n") { added.replace('\n', "\r\n") } else { added };
    if let Err(problems) = Policy::parse(&after) {
        bail!(
            "nothing was changed, because the policy would not load:\n{}",
            problems.render(&path.display().to_string(), &after)
        );
    }
    let permissions = path.metadata()?.permissions();
    crate::home::write_private(&path, after.as_bytes())?;
    Ok(std::fs::set_permissions(&path, permissions)?)
}

fn show(context: &Context, name: Option<&str>) -> anyhow::Result<()> {
    let policy = read_policy(&context.home)?;
    let Some(name) = name else {
        let row = |service: &std::sync::Arc<Service>| {
            [service.name.clone(), service.operations.len().to_string(), service.urls.join(" ")]
        };
        let data: Vec<Value> = policy.services().iter().map(|service| describe(service)).collect();
        return context.show(&data, |_| {
            table(
                ["SERVICE", "OPERATIONS", "AT"],
                policy.services().iter().map(row),
                "No services; see `keyleash service add`.",
            )
        });
    };
    let service = match policy.service(name) {
        Some(service) => service.clone(),
        None => preview(name).with_context(|| format!("there is no service or preset `{name}`"))?,
    };
    context.show(&describe(&service), |_| plain(&service))
}

fn preview(preset: &str) -> Option<std::sync::Arc<Service>> {
    let url = registry::Kind::of(preset).map_or("", |_| "url = \"https://your-registry.invalid\"");
    let source = format!(
        "version = 1\n[services.{}]\npreset = {}\n{url}",
        toml_edit::Key::new(preset),
        quoted(preset)
    );
    Policy::parse(&source).ok()?.service(preset).cloned()
}

fn describe(service: &Service) -> Value {
    let operation = |operation: &Operation| {
        json!({
            "name": operation.name, "tier": operation.tier, "match": operation.matches, "params": operation.params,
            "summary": operation.summary(), "incidental": operation.incidental,
        })
    };
    json!({
        "name": service.name, "preset": service.preset, "urls": service.urls, "credential": service.credential,
        "operations": service.operations.iter().map(operation).collect::<Vec<_>>(),
    })
}

fn plain(service: &Service) -> String {
    let mut text = format!("{} at {}\n", service.name, service.urls.join(", "));
    for tier in [Tier::Read, Tier::Write, Tier::Irreversible] {
        let row = |operation: &Operation| {
            let more = Some(operation.matches.len().saturating_sub(1))
                .filter(|more| *more > 0)
                .map(|more| format!(" (+{more})"));
            let pins = if operation.incidental {
                "(any grant covers it)".into()
            } else {
                operation.params.join(" ")
            };
            [
                operation.name.clone(),
                pins,
                operation.matches.first().cloned().unwrap_or_default() + &more.unwrap_or_default(),
            ]
        };
        let rows = service.operations.iter().filter(|operation| operation.tier == tier).map(row);
        let heading = if tier == Tier::Irreversible { "IRREVERSIBLE".into() } else { format!("@{tier}") };
        let _ = write!(
            text,
            "\n{}\n",
            table([&heading, "PARAMETERS", "MATCH"], rows, &format!("{heading}: none"))
        );
    }
    text
}

fn quoted(text: &str) -> String {
    toml_edit::Value::from(text).to_string()
}

/// Checks a table alone, so that what is printed can be pasted.
fn check(toml: &str) -> anyhow::Result<()> {
    let source = format!("version = 1\n{toml}");
    Policy::parse(&source).map(drop).map_err(|problems| anyhow!(problems.render("the service", &source)))
}
