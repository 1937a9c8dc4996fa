//! `diff` and `rollback`.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use jiff::Timestamp;
use keyleash_policy::{Effect, Policy};
use keyleash_sdk::Reloaded;
use serde::Serialize;

use super::audit::parse_time;
use super::output::{count, local_time, table};
use super::report::sections;
use super::setup::reloaded;
use super::{Console, Context, context};
use crate::broker::read_policy;
use crate::evidence::diff::{self, Direction, RightChange, SettingChange};
use crate::evidence::history::{self, Rollback, Version};
use crate::evidence::replay::{Difference, Replay};
use crate::home::Home;

const SHORT_DIGEST: usize = 12;

#[derive(Args)]
pub struct DiffCommand {
    /// A policy file, or the digest of one that has been in force
    old: String,
    new: String,
    /// Replay the calls recorded since this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "7d")]
    since: Timestamp,
    /// Compare the policies alone
    #[arg(long)]
    no_replay: bool,
    /// Fail if an agent gains, or may gain, a right
    #[arg(long)]
    fail_on_gain: bool,
}

#[derive(Args)]
pub struct RollbackCommand {
    /// Its start is enough [default: list the policies that have been in force]
    digest: Option<String>,
}

#[derive(Serialize)]
struct Diff {
    old: String,
    new: String,
    rights: Vec<RightChange>,
    settings: Vec<SettingChange>,
    failed_tests: Vec<String>,
    /// None with no audit log at hand, as in CI.
    replay: Option<Replay>,
}

impl DiffCommand {
    pub async fn run(self, context: &Context) -> Result<()> {
        let has_log = context.home.exists() || context::variable("KEYLEASH_URL").is_some();
        let are_files = [&self.old, &self.new].iter().all(|name| Path::new(name).exists());
        let console =
            if has_log && !(are_files && self.no_replay) { Some(context.console().await?) } else { None };
        let (old, new) =
            (policy(&self.old, console.as_ref()).await?, policy(&self.new, console.as_ref()).await?);
        let diff = Diff {
            replay: match console.filter(|_| !self.no_replay) {
                Some(console) => Some(Replay::of(&*console, &old, &new, self.since).await?),
                None => None,
            },
            rights: diff::rights(&old, &new),
            settings: diff::settings(&old, &new),
            failed_tests: new.failed_tests(),
            old: old.digest().to_owned(),
            new: new.digest().to_owned(),
        };
        context.show(&diff, Diff::plain)?;
        let gains = diff.rights.iter().filter(|right| right.change != Direction::Loses).count();
        ensure!(!self.fail_on_gain || gains == 0, "agents gain {}", count(gains, "right"));
        Ok(())
    }
}

impl RollbackCommand {
    pub async fn run(self, context: &Context) -> Result<()> {
        let console = context.console().await?;
        if let Some(digest) = self.digest {
            return context
                .show(&console.post::<Reloaded>("/v1/rollback", &Rollback { digest }).await?, reloaded);
        }
        let (versions, current): (Vec<Version>, _) =
            (console.get("/v1/policies").await?, console.status().await?.policy);
        context.show(&versions, |versions| {
            let row = |version: &Version| {
                let note = if version.digest == current { "in force" } else { "" };
                [short(&version.digest).to_owned(), local_time(version.since), note.to_owned()]
            };
            table(["POLICY", "SINCE", ""], versions.iter().map(row), "No policy has been in force yet.")
        })
    }
}

async fn policy(name: &str, console: Option<&Console>) -> Result<Policy> {
    match console {
        Some(console) if !Path::new(name).exists() => {
            let found =
                history::fetch(console, name).await?.inspect(|policy| policy.expire(Timestamp::now()));
            found.with_context(|| {
                format!("`{name}` is neither a file nor the digest of a policy that has been in force")
            })
        }
        _ => read_policy(&Home::locate(Some(Path::new(name)))?),
    }
}

impl Diff {
    fn plain(&self) -> String {
        let rights = self.rights.iter().map(|right| {
            let RightChange { agent, operation, before, after, .. } = right;
            [agent, right.change.as_str(), operation, right.tier.as_str(), before, after].map(str::to_owned)
        });
        let settings = self.settings.iter().map(|SettingChange { key, before, after }| {
            [Some(key), before.as_ref(), after.as_ref()]
                .map(|text| text.map_or("-", String::as_str).to_owned())
        });
        let mut parts = vec![
            (
                "Rights",
                table(
                    ["AGENT", "", "OPERATION", "TIER", "BEFORE", "AFTER"],
                    rights,
                    "nobody gains or loses any",
                ),
            ),
            ("Keys", table(["KEY", "BEFORE", "AFTER"], settings, "none differs")),
            ("Recorded calls", self.replay.as_ref().map_or_else(|| "not replayed".to_owned(), replayed)),
        ];
        parts.extend(
            (!self.failed_tests.is_empty())
                .then(|| ("Tests that the new policy fails", self.failed_tests.join("\n"))),
        );
        sections(&format!("From policy {} to {}", short(&self.old), short(&self.new)), parts)
    }
}

fn replayed(replay: &Replay) -> String {
    let decision = |effect: Option<Effect>| effect.map_or("cannot tell", Effect::as_str).to_owned();
    let rows = replay.differences.iter().map(|Difference { kind, calls, example }| {
        [
            kind.agent.clone(),
            kind.operation.clone(),
            calls.to_string(),
            decision(kind.before),
            decision(kind.after),
            example.clone(),
        ]
    });
    format!(
        "{} since {} replayed\n{}",
        count(replay.calls as usize, "call"),
        local_time(replay.since),
        table(
            ["AGENT", "OPERATION", "CALLS", "BEFORE", "AFTER", "SUCH AS"],
            rows,
            "none gets another decision"
        )
    )
}

pub fn short(digest: &str) -> &str {
    digest.get(..SHORT_DIGEST).unwrap_or(digest)
}
