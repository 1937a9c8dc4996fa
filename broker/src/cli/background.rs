//! A gateway in the background: starting one for `run`, `status` and `stop`.

use std::fs;
use std::io::Seek;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use keyleash_sdk::TaskQuery;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::output::count;
use super::{Console, Context};
use crate::home::private_file;

const POLL: Duration = Duration::from_millis(5);
/// Longer than a gateway gives the calls under way to finish.
const PATIENCE: Duration = Duration::from_secs(60);
/// As init scripts answer.
const NOT_RUNNING: u8 = 3;

/// Starts a gateway on this home if none runs, and says so.
pub async fn console_of_running_gateway(context: &Context) -> Result<Console> {
    if let Some(console) = context.connect(false).await? {
        return Ok(console);
    }
    let home = &context.home;
    let log_file = home.folder.join("gateway.log");
    let mut log = private_file(&log_file)?;
    let log_start = log.seek(std::io::SeekFrom::End(0))?.try_into()?;
    let mut gateway = Command::new(std::env::current_exe()?)
        .args(["serve", "--config"])
        .arg(&home.policy_file)
        .env("KEYLEASH_HOME", &home.folder)
        .current_dir(&home.folder)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .process_group(0)
        .spawn()
        .context("cannot start a gateway")?;

    let started = Instant::now();
    let running = loop {
        // In this order, since ours exits when another run's gateway wins the home.
        let has_exited = gateway.try_wait()?.is_some();
        if let Some(running) = home.running() {
            break running;
        }
        if has_exited || started.elapsed() > PATIENCE {
            let said = fs::read(&log_file)?.split_off(log_start);
            bail!(
                "cannot start a gateway: {}",
                String::from_utf8_lossy(&said).trim_start_matches("keyleash: ")
            );
        }
        tokio::time::sleep(POLL).await;
    };
    if running.pid == gateway.id() {
        eprintln!("keyleash: started a gateway on {}; it runs until `keyleash stop`", running.gateway);
    }
    context.running_console().await
}

pub async fn status(context: &Context) -> Result<ExitCode> {
    let Some(console) = context.connect(false).await? else {
        context.show(
            &json!({ "running": false }),
            |_| "No gateway is running. `keyleash run` or `keyleash serve` starts one.",
        )?;
        return Ok(NOT_RUNNING.into());
    };
    let (status, tasks) = (console.status().await?, console.tasks(&TaskQuery::default()).await?.len());
    let pid = console.running.as_ref().map(|running| running.pid);
    let data = json!({
        "running": true,
        "pid": pid,
        "version": status.version,
        "gateway": status.gateway,
        "console": status.console,
        "policy": status.policy,
        "tasks": tasks,
    });
    context.show(&data, |_| {
        let process = pid.map(|pid| format!(" as process {pid}")).unwrap_or_default();
        format!(
            "Keyleash {} is running{process}, with {}.\ngateway  {}\nconsole  {}\npolicy   {}",
            status.version,
            count(tasks, "live task"),
            status.gateway,
            status.console,
            status.policy
        )
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Returns once the home is free.
pub async fn stop(context: &Context) -> Result<()> {
    let Some(console) = context.connect(false).await? else {
        return context.show(&json!({ "stopped": null }), |_| "No gateway is running.");
    };
    let pid = console.running.context("`stop` is for a gateway on this machine; unset KEYLEASH_URL")?.pid;
    let process = pid.try_into().ok().and_then(Pid::from_raw).context("running.json names no process")?;
    kill_process(process, Signal::TERM).with_context(|| format!("cannot signal process {pid}"))?;
    let started = Instant::now();
    while context.home.try_lock()?.is_none() {
        ensure!(started.elapsed() < PATIENCE, "process {pid} has not stopped");
        tokio::time::sleep(POLL).await;
    }
    context.show(&json!({ "stopped": pid }), |_| "Stopped the gateway.")
}
