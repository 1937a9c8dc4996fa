//! `import`: moving the keys of a `.env` file into the store.
//!
//! The file is replaced last, whole, and only once every key is safely stored. So an interrupted import
//! loses nothing, and can simply be run again.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use keyleash_policy::{Policy, Service};
use serde::Serialize;
use toml_edit::InlineTable;

use super::output::{count, say};
use super::policy_draft::{PolicyDraft, preset_services, slug, unused_name};
use super::{Console, Context};
use crate::random::key_digest;
use crate::sandbox::dotenv::{self, Entry};
use crate::sandbox::environment::placeholder;

/// Names of keys for somebody's API. Other secrets are used by the program itself, which a placeholder would break.
const API_KEY_ENDINGS: [&str; 4] = ["API_KEY", "APIKEY", "API_SECRET", "_TOKEN"];
const SECRET_WORDS: [&str; 5] = ["KEY", "SECRET", "TOKEN", "PASSWORD", "CREDENTIAL"];
/// Other names under which a preset's key is kept.
const ALIASES: [(&str, &str); 4] = [
    ("GITHUB_TOKEN", "github"),
    ("GH_TOKEN", "github"),
    ("STRIPE_SECRET_KEY", "stripe"),
    ("STRIPE_API_KEY", "stripe"),
];

#[derive(Args)]
pub struct Import {
    file: PathBuf,
    /// Move this variable too
    #[arg(long, value_name = "NAME")]
    also: Vec<String>,
    /// Leave this variable in the file
    #[arg(long, value_name = "NAME")]
    skip: Vec<String>,
    /// Add no service to the policy file
    #[arg(long)]
    no_services: bool,
    /// Only show what would be done
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short, conflicts_with = "dry_run")]
    yes: bool,
}

#[derive(Serialize)]
struct Plan {
    moves: Vec<Move>,
    /// Variables that look secret and stay.
    left: Vec<String>,
    policy_diff: String,
}

#[derive(Serialize)]
struct Move {
    variable: String,
    secret: String,
    /// The service whose credential it is, or is to be.
    service: Option<String>,
    placeholder: String,
    #[serde(skip)]
    value: String,
}

struct Planner<'a> {
    import: &'a Import,
    draft: PolicyDraft,
    policy: Policy,
    presets: Vec<Arc<Service>>,
    /// By digest.
    stored: BTreeMap<String, String>,
    taken: BTreeSet<String>,
}

impl Import {
    pub async fn run(self, context: &Context) -> Result<()> {
        crate::process::forbid_core_dumps()?;
        let shown = self.file.display();
        let text = read_text(&self.file).with_context(|| format!("cannot read {shown}"))?;
        let entries = dotenv::parse(&text).with_context(|| shown.to_string())?;
        for name in self.also.iter().chain(&self.skip) {
            ensure!(entries.iter().any(|entry| entry.name == *name), "{shown} does not set {name}");
        }
        let console = context.console().await?;
        let mut planner =
            Planner::new(&self, PolicyDraft::read(&context.home.policy_file)?, &console, &entries).await?;
        let plan = planner.plan(&entries).with_context(|| shown.to_string())?;
        context.show(&plan, |plan| plan.describe(&self.file))?;
        if self.dry_run || plan.moves.is_empty() {
            return Ok(());
        }
        ensure!(self.yes || confirmed()?, "nothing was changed; answer `y`, or pass --yes");

        for Move { secret, value, .. } in &plan.moves {
            console.set_secret(secret, value.clone().into_bytes()).await?;
        }
        if !plan.policy_diff.is_empty() {
            replace(&context.home.policy_file, &planner.draft.original, &planner.draft.text())?;
        }
        replace(&self.file, &text, &plan.with_placeholders(&text, &entries))?;
        if !context.json {
            say(format!("Moved {}.", count(plan.moves.len(), "key")))?;
            if !plan.policy_diff.is_empty() {
                say("Grant the new services to an agent in the policy file, then run `keyleash reload`.")?;
            }
        }
        Ok(())
    }
}

impl<'a> Planner<'a> {
    async fn new(
        import: &'a Import,
        draft: PolicyDraft,
        console: &Console,
        entries: &[Entry],
    ) -> Result<Self> {
        let digests: Vec<String> = entries.iter().map(|entry| key_digest(&entry.value)).collect();
        let mut stored = BTreeMap::new();
        for some in digests.chunks(keyleash_sdk::DIGESTS_AT_ONCE) {
            stored.extend(console.secret_names(some).await?);
        }
        let taken = console.secrets().await?.into_iter().map(|secret| secret.name).collect();
        Ok(Self {
            import,
            policy: draft.policy()?,
            draft,
            presets: preset_services().collect(),
            stored,
            taken,
        })
    }

    fn plan(&mut self, entries: &[Entry]) -> Result<Plan> {
        let (mut moves, mut left) = (Vec::<Move>::new(), Vec::new());
        for entry in entries.iter().filter(|entry| !entry.value.is_empty()) {
            let Entry { name, value, line, doubt, .. } = entry;
            if self.is_placeholder(value) {
                continue;
            }
            if !self.is_wanted(entry) {
                left.extend(
                    SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word)).then(|| name.clone()),
                );
                continue;
            }
            if let Some(doubt) = doubt {
                bail!(
                    "line {line}: the value of {name} is ambiguous, as {doubt}; put it in single quotes, or pass --skip {name}"
                );
            }
            match moves.iter().find(|earlier| earlier.variable == *name) {
                Some(earlier) => {
                    ensure!(earlier.value == *value, "line {line}: {name} is set twice; keep one")
                }
                None => moves.push(self.plan_move(entry)),
            }
        }
        Ok(Plan { moves, left, policy_diff: self.draft.diff() })
    }

    fn is_wanted(&self, Entry { name, value, .. }: &Entry) -> bool {
        let is_key = self.stored.contains_key(&key_digest(value))
            || self.service_for(name).is_some()
            || self.preset_for(name).is_some()
            || API_KEY_ENDINGS.iter().any(|ending| name.to_uppercase().ends_with(ending));
        self.import.also.contains(name) || (is_key && !self.import.skip.contains(name))
    }

    fn is_placeholder(&self, value: &str) -> bool {
        let mut services = self.policy.services().iter().chain(&self.presets);
        value.starts_with(&placeholder(""))
            || services.any(|service| service.placeholder.as_deref() == Some(value))
    }

    /// A stored secret is never overwritten, since it could not be had back.
    fn plan_move(&mut self, Entry { name, value, .. }: &Entry) -> Move {
        let sha256 = key_digest(value);
        let wanted =
            self.service_for(name).and_then(|service| secret_of(&service)).unwrap_or_else(|| slug(name));
        let fresh = || unused_name(&wanted, |name| self.taken.contains(name));
        let is_free = !self.taken.contains(&wanted) && self.service_for(name).is_some();
        let secret = self.stored.get(&sha256).filter(|_| !is_free).cloned().unwrap_or_else(fresh);
        self.taken.insert(secret.clone());
        self.stored.insert(sha256.clone(), secret.clone());

        if self.service_for(name).is_none() && !self.import.no_services {
            self.offer_service(name, &secret);
        }
        let service = self.service_for(name).filter(|service| secret_of(service).as_ref() == Some(&secret));
        let own = service.as_ref().map(|it| it.placeholder.clone().unwrap_or_else(|| placeholder(&it.name)));
        Move {
            variable: name.clone(),
            placeholder: own.unwrap_or_else(|| placeholder(&secret)),
            service: service.map(|service| service.name.clone()),
            secret,
            value: value.clone(),
        }
    }

    fn offer_service(&mut self, variable: &str, secret: &str) -> Option<()> {
        let preset =
            self.preset_for(variable).filter(|preset| self.policy.service(&preset.name).is_none())?;
        let table = ["services", &preset.name];
        self.policy = self.draft.attempt(|draft| {
            draft.set(&table, "preset", &preset.name)?;
            draft.set(&table, "credential", InlineTable::from_iter([("secret", secret)]))?;
            let is_usual = preset.env.as_deref() == Some(variable);
            if is_usual { Some(()) } else { draft.set(&table, "env", variable) }
        })?;
        Some(())
    }

    fn service_for(&self, variable: &str) -> Option<Arc<Service>> {
        named_by(self.policy.services(), variable)
    }

    fn preset_for(&self, variable: &str) -> Option<Arc<Service>> {
        named_by(&self.presets, variable)
    }
}

impl Plan {
    fn describe(&self, file: &Path) -> String {
        let mut lines = vec![match self.moves.len() {
            0 => format!("{} holds no key to move.", file.display()),
            _ => format!("From {} into the store, which never gives a value back:", file.display()),
        }];
        for Move { variable, secret, service, .. } in &self.moves {
            let used = service
                .as_ref()
                .map_or("which no service uses yet".to_owned(), |name| format!("for the service `{name}`"));
            lines.push(format!(
                "  {variable} becomes the secret `{secret}`, {used}; a placeholder takes its place"
            ));
        }
        if !self.left.is_empty() {
            lines.push(format!(
                "Left where an agent can read them (move one with --also): {}",
                self.left.join(", ")
            ));
        }
        if !self.policy_diff.is_empty() {
            lines.push(format!("In the policy file:\n{}", self.policy_diff.replace('\r', "")));
        }
        lines.join("\n")
    }

    fn with_placeholders(&self, text: &str, entries: &[Entry]) -> String {
        let mut text = text.to_owned();
        for entry in entries.iter().rev() {
            if let Some(moved) =
                self.moves.iter().find(|it| it.variable == entry.name && it.value == entry.value)
            {
                text.replace_range(entry.span.clone(), &moved.placeholder);
            }
        }
        text
    }
}

fn named_by(services: &[Arc<Service>], variable: &str) -> Option<Arc<Service>> {
    let is_named = |service: &&Arc<Service>| {
        service.env.as_deref() == Some(variable) || ALIASES.contains(&(variable, service.name.as_str()))
    };
    services.iter().filter(|service| service.credential.is_some()).find(is_named).cloned()
}

fn secret_of(service: &Service) -> Option<String> {
    Some(service.credential.as_ref()?.secret().to_owned())
}

fn read_text(file: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(file)?.take(dotenv::MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= dotenv::MAX_BYTES, "it is over {} bytes", dotenv::MAX_BYTES);
    String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .context("it is not UTF-8 text; save it as UTF-8")
}

fn confirmed() -> Result<bool> {
    eprint!("Go ahead? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Whole and durably, behind any link, with the same mode, and only if nobody has changed it meanwhile.
fn replace(file: &Path, before: &str, after: &str) -> Result<()> {
    let replace = || {
        let real = file.canonicalize()?;
        let folder = real.parent().context("it has no folder")?;
        let mut new = tempfile::NamedTempFile::new_in(folder)?;
        new.write_all(after.as_bytes())?;
        new.as_file().set_permissions(real.metadata()?.permissions())?;
        new.as_file().sync_all()?;
        ensure!(fs::read(&real)? == before.as_bytes(), "it has changed meanwhile");
        new.persist(&real)?;
        Ok(fs::File::open(folder)?.sync_all()?)
    };
    replace().with_context(|| {
        format!("cannot rewrite {}; nothing is lost, and the import can be run again", file.display())
    })
}
