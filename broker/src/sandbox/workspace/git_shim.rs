//! `git` in the sandbox, where `.git/config` is read-only but `git push -u` must still be remembered.
//!
//! The commands that note which branch follows which run against a copy of the settings, and the launcher
//! is then asked to carry over those notes and nothing else.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use rustix::fs::Access;
use rustix::io::Errno;
use tokio::signal::unix::{SignalKind, signal};

use super::git::{Git, Setting, Tracking};
use crate::sandbox::paths::{entries, name_of};
use crate::sandbox::requests;

const NOTING_COMMANDS: [&str; 4] = ["push", "checkout", "switch", "branch"];
const OPTIONS_WITH_A_VALUE: [&str; 6] =
    ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env"];

pub async fn run(program: PathBuf, arguments: &[OsString]) -> Result<u8> {
    let mut command = Command::new(&program);
    command.args(arguments);
    let Some(common) = guarded_repository(&program, arguments) else { return Err(command.exec().into()) };

    let shadow = tempfile::tempdir()?;
    let (config, copy) = (common.join("config"), shadow.path().join("config"));
    for entry in entries(&common).filter(|entry| !["config", "commondir"].contains(&name_of(entry))) {
        symlink(&entry, shadow.path().join(name_of(&entry)))?;
    }
    fs::write(&copy, fs::read(&config)?)?;
    let git = Git::at(program);
    let before = git.settings(&copy)?;
    // Ctrl-C reaches git by itself, and this process has work left afterwards.
    drop(signal(SignalKind::interrupt())?);
    let status = command.env("GIT_COMMON_DIR", shadow.path()).status()?;

    // Renaming the current branch replaces the link to `HEAD`.
    let is_written = |entry: &PathBuf| *entry != copy && !entry.is_symlink() && entry.is_file();
    for file in entries(shadow.path()).filter(is_written) {
        fs::copy(&file, common.join(name_of(&file)))?;
    }
    let after = git.settings(&copy)?;
    let (unset, set) = (notes_only_in(&before, &after), notes_only_in(&after, &before));
    if !(unset.is_empty() && set.is_empty())
        && let Err(error) = requests::track(Tracking { config, unset, set }).await
    {
        eprintln!("keyleash: the branch's upstream was not saved: {error:#}");
    }
    Ok(status.code().unwrap_or(128 + status.signal().unwrap_or_default()) as u8)
}

fn notes_only_in(these: &BTreeSet<Setting>, not_those: &BTreeSet<Setting>) -> Vec<Setting> {
    these.difference(not_those).filter(|setting| setting.is_tracking()).cloned().collect()
}

/// The repository's folder, if this command may write settings there and cannot.
fn guarded_repository(program: &Path, arguments: &[OsString]) -> Option<PathBuf> {
    let mut position = 0;
    while let Some(option) = arguments.get(position)?.to_str().filter(|word| word.starts_with('-')) {
        position += if OPTIONS_WITH_A_VALUE.contains(&option) { 2 } else { 1 };
    }
    let (options, [subcommand, ..]) = arguments.split_at(position) else { return None };
    if !NOTING_COMMANDS.contains(&subcommand.to_str()?) || env::var_os("GIT_COMMON_DIR").is_some() {
        return None;
    }
    let question = ["rev-parse", "--path-format=absolute", "--git-common-dir"];
    let answer = Command::new(program).args(options).args(question).output().ok()?.stdout;
    let common = Path::new(str::from_utf8(&answer).ok()?.strip_suffix('\n')?).canonicalize().ok()?;
    let is_read_only = |path: &Path| rustix::fs::access(path, Access::WRITE_OK) == Err(Errno::ROFS);
    (is_read_only(&common.join("config")) && !is_read_only(&common)).then_some(common)
}
