//! Reading and changing git's settings, by asking git.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::sandbox::paths::trusted_program;

/// Settings that make git run nothing and read nothing else. `*` is any subsection.
const HARMLESS: &[&str] = &[
    "core.repositoryformatversion",
    "core.filemode",
    "core.bare",
    "core.logallrefupdates",
    "core.ignorecase",
    "core.symlinks",
    "core.precomposeunicode",
    "core.autocrlf",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "extensions.objectformat",
    "extensions.refstorage",
    "extensions.worktreeconfig",
    "index.sparse",
    "lfs.repositoryformatversion",
    "pull.rebase",
    "push.default",
    "user.name",
    "user.email",
    "branch.*.remote",
    "branch.*.merge",
    "branch.*.rebase",
    "branch.*.vscode-merge-base",
    "remote.*.url",
    "remote.*.fetch",
    "remote.*.mirror",
    "remote.*.tagopt",
    "remote.*.promisor",
    "remote.*.partialclonefilter",
    "submodule.active",
    "submodule.*.active",
    "submodule.*.url",
];
const TRACKING: [&str; 2] = ["branch.*.remote", "branch.*.merge"];
const MAX_TRACKING_CHANGES: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Git(Option<PathBuf>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Setting {
    pub key: String,
    pub value: String,
}

/// A change to which remote branches the local ones follow.
#[derive(Serialize, Deserialize)]
pub struct Tracking {
    pub config: PathBuf,
    pub unset: Vec<Setting>,
    pub set: Vec<Setting>,
}

impl Git {
    pub fn find(working_folder: &Path) -> Self {
        Self(trusted_program("git", working_folder))
    }

    pub fn at(program: PathBuf) -> Self {
        Self(Some(program))
    }

    pub fn program(&self) -> Option<&Path> {
        self.0.as_deref()
    }

    /// What is written in one file. Its includes are not followed.
    pub fn settings(&self, file: &Path) -> Result<BTreeSet<Setting>> {
        ensure!(file.symlink_metadata()?.is_file(), "{} is not a plain file", file.display());
        Ok(parse(&self.config(file, &["--null", "--list"])?).collect())
    }

    pub fn settings_in(&self, text: &[u8]) -> Result<BTreeSet<Setting>> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(text)?;
        self.settings(file.path())
    }

    /// The name and address under which the user commits in `folder`.
    pub fn identity(&self, folder: &Path) -> Vec<Setting> {
        let arguments = ["config", "--null", "--get-regexp", r"^user\.(name|email)$"];
        let output = self
            .program()
            .and_then(|git| Command::new(git).args(arguments).current_dir(folder).output().ok());
        output.map(|output| parse(&output.stdout).collect()).unwrap_or_default()
    }

    pub fn unset(&self, file: &Path, key: &str) -> Result<()> {
        self.config(file, &["--unset-all", "--", key]).map(drop)
    }

    /// Git would replace the file, which would lift its read-only mount; this writes into it.
    pub fn track(&self, Tracking { config, unset, set }: &Tracking, scratch: &Path) -> Result<()> {
        ensure!(unset.len() + set.len() <= MAX_TRACKING_CHANGES, "too many branches changed at once");
        let known = self.settings(config)?;
        let is_remote =
            |name: &str| name == "." || known.iter().any(|it| it.key == format!("remote.{name}.url"));
        for setting in unset.iter().chain(set) {
            ensure!(setting.is_tracking(), "`{}` is read-only in the sandbox", setting.key);
        }
        for Setting { key, value } in set {
            let valid = if key.ends_with(".remote") { is_remote(value) } else { value.starts_with("refs/") };
            ensure!(valid, "`{key}` cannot be `{value}` in the sandbox");
        }

        let copy = tempfile::NamedTempFile::new_in(scratch)?;
        fs::copy(config, copy.path())?;
        for setting in unset.iter().filter(|setting| known.contains(setting)) {
            self.config(copy.path(), &["--fixed-value", "--unset-all", "--", &setting.key, &setting.value])?;
        }
        for setting in set {
            self.config(copy.path(), &["--replace-all", "--", &setting.key, &setting.value])?;
        }
        let text = fs::read(copy.path())?;
        let mut file = File::options().write(true).open(config)?;
        file.write_all(&text)?;
        Ok(file.set_len(text.len() as u64)?)
    }

    fn config(&self, file: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut git = Command::new(self.program().context("git is not installed")?);
        let output = git.args(["config", "--file"]).arg(file).args(arguments).current_dir("/").output()?;
        ensure!(output.status.success(), "git: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(output.stdout)
    }
}

impl Setting {
    pub fn is_harmless(&self) -> bool {
        // `ext::COMMAND` and its kind name a program.
        HARMLESS.contains(&self.pattern().as_str())
            && !self.value.contains("::")
            && !self.value.starts_with('-')
    }

    pub fn is_tracking(&self) -> bool {
        TRACKING.contains(&self.pattern().as_str())
    }

    /// The file or folder from which this has git take hooks or more settings.
    pub fn leads_to(&self, git_folder: &Path) -> Option<PathBuf> {
        match self.pattern().as_str() {
            "core.hookspath" => Some(git_folder.parent()?.join(&self.value)),
            "include.path" | "includeif.*.path" => Some(git_folder.join(&self.value)),
            _ => None,
        }
    }

    fn pattern(&self) -> String {
        match (self.key.split_once('.'), self.key.rsplit_once('.')) {
            (Some((section, rest)), Some((_, name))) if rest != name => format!("{section}.*.{name}"),
            _ => self.key.clone(),
        }
    }
}

/// Where a `.git` file or link, or a `commondir` file, leads.
pub fn follow_pointer(pointer: &Path) -> Option<PathBuf> {
    if pointer.is_dir() {
        return pointer.canonicalize().ok();
    }
    pointer.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() < 8192)?;
    let text = fs::read_to_string(pointer).ok()?;
    let is_git_file = pointer.file_name()?.eq_ignore_ascii_case(".git");
    let target = text.strip_prefix(if is_git_file { "gitdir: " } else { "" })?.trim_end_matches(['\r', '\n']);
    pointer.parent()?.join(target).canonicalize().ok()
}

fn parse(listing: &[u8]) -> impl Iterator<Item = Setting> {
    listing.split(|&byte| byte == 0).filter(|entry| !entry.is_empty()).map(|entry| {
        let entry = String::from_utf8_lossy(entry);
        let (key, value) = entry.split_once('\n').unwrap_or((&entry, "true"));
        Setting { key: key.to_owned(), value: value.to_owned() }
    })
}
