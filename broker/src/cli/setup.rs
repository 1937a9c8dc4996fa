//! `init`, `check`, `reload` and `ca`.

use keyleash_policy::Policy;
use keyleash_sdk::Reloaded;
use serde_json::json;

use super::Context;
use super::output::count;
use crate::broker::{Config, read_policy};
use crate::home::Home;
use crate::process::forbid_core_dumps;
use crate::server;

pub async fn init(context: &Context) -> anyhow::Result<()> {
    let Home { folder, policy_file, .. } = &context.home;
    let created = create_home(&context.home).await?;
    context.show(&json!({ "home": folder, "policy": policy_file, "created": created }), |_| {
        let (folder, policy_file) = (folder.display(), policy_file.display());
        if created {
            format!("Made {folder}, and the user `admin`.\nName your services and agents in {policy_file}, then run `keyleash serve`.")
        } else {
            format!("{folder} is set up already; nothing was replaced.")
        }
    })
}

/// Returns whether it is new.
pub async fn create_home(home: &Home) -> anyhow::Result<bool> {
    forbid_core_dumps()?;
    let is_new = !home.exists();
    home.create()?;
    if !home.is_complete()
        && let Some(lock) = home.try_lock()?
    {
        server::open_for_command(home.clone(), lock, Policy::empty()).await?;
    }
    Ok(is_new)
}

pub fn check(context: &Context) -> anyhow::Result<()> {
    let policy = read_policy(&context.home)?;
    Config::check(&policy, &context.home)?;
    let (services, agents) = (policy.services().len(), policy.agents().len());
    let (tests, failed) = (policy.tests().len(), policy.failed_tests());
    anyhow::ensure!(
        failed.is_empty(),
        "{} of {} failed:\n  {}",
        failed.len(),
        count(tests, "test"),
        failed.join("\n  ")
    );
    let warnings: Vec<String> = policy
        .warnings()
        .iter()
        .map(ToString::to_string)
        .chain(policy.expiry_warnings(jiff::Timestamp::now()))
        .collect();
    context.show(
        &json!({ "policy": policy.digest(), "services": services, "agents": agents, "tests": tests, "warnings": warnings }),
        |_| {
            let file = context.home.policy_file.display();
            format!(
                "{}{file} is valid: {}, {}, {} passed.",
                warned(&warnings),
                count(services, "service"),
                count(agents, "agent"),
 count(tests, "test")
            )
        },
    )
}

pub async fn reload(context: &Context) -> anyhow::Result<()> {
    context.show(&context.running_console().await?.reload().await?, reloaded)
}

pub fn reloaded(reloaded: &Reloaded) -> String {
    let verb = if reloaded.changed { "is now" } else { "stays" };
    format!("{}Policy {} {verb} in force.", warned(&reloaded.warnings), reloaded.policy)
}

pub async fn ca(context: &Context) -> anyhow::Result<()> {
    let pem = context.console().await?.status().await?.ca_pem;
    context.show(&json!({ "ca_pem": pem }), |_| &pem)
}

fn warned(warnings: &[String]) -> String {
    warnings.iter().map(|warning| format!("warning: {warning}\n")).collect()
}
