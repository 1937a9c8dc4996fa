//! The working folder as it is before the command starts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use keyleash_sdk::printable;
use serde::{Deserialize, Serialize};

use super::git::{Git, follow_pointer};
use super::walk::{Found, Walk};
use crate::sandbox::paths::{Identity, entries, is_direct};

pub(super) const GIT_SETTINGS: [&str; 2] = ["config", "config.worktree"];
pub(super) const GIT_HOOKS: &str = "hooks";
pub(super) const GIT_COMMON_FOLDER: &str = "commondir";

#[derive(Clone, Serialize, Deserialize)]
pub struct Survey {
    pub folder: PathBuf,
    /// The main repository's git folder, where the working folder is a linked worktree.
    pub shared_git_folder: Option<PathBuf>,
    pub home: PathBuf,
    pub git: Git,
    /// To be read-only.
    pub guarded: BTreeMap<PathBuf, Identity>,
    /// To be absent.
    pub private: BTreeSet<PathBuf>,
    pub dotenv_files: Vec<PathBuf>,
    /// Each repository's settings file, with what it held.
    pub git_settings: BTreeMap<PathBuf, Vec<u8>>,
    pub(super) taken: Timestamp,
}

impl Survey {
    /// It does not look into the paths in `private`.
    pub fn take(folder: &Path, home: &Path, private: BTreeSet<PathBuf>) -> Result<Self> {
        let mut survey = Self { private, ..Self::blank(folder, home) };
        let walk = Walk { home, skipped: &survey.private, thorough: false };
        let found: Vec<_> = survey.roots().flat_map(|root| walk.through(root)).collect();
        for (path, finding) in found {
            let shown = path.to_string_lossy();
            ensure!(path.to_str().is_some(), "cannot guard {}: its path is not UTF-8", printable(&shown));
            match finding {
                Found::Guarded | Found::GitPointer => survey.guard(path),
                Found::GitFolder => survey.guard_repository(&path),
                // What cannot be listed may still be entered, by whoever knows the names in it.
                Found::Private | Found::Unreadable => {
                    survey
                        .private
                        .extend(path.canonicalize().into_iter().filter(|real| !folder.starts_with(real)));
                }
                Found::Dotenv => survey.dotenv_files.push(path),
            }
        }
        Ok(survey)
    }

    /// For a run without a sandbox, where nothing can be guarded. A container may start it in `/`, which is
    /// too large to search.
    pub fn of_key_files(folder: &Path, home: &Path) -> Self {
        let mut survey = Self::blank(folder, home);
        let walk = Walk { home, skipped: &survey.private, thorough: false };
        let found = if folder.parent().is_some() { walk.through(folder) } else { Vec::new() };
        let deep =
            found.into_iter().filter(|(_, finding)| matches!(finding, Found::Dotenv)).map(|(path, _)| path);
        survey.dotenv_files = deep.chain([".env", ".envrc"].map(|name| folder.join(name))).collect();
        survey
    }

    /// Whether `file` is a repository's settings, and the very file that was mounted read-only.
    pub fn still_guards_git_settings(&self, file: &Path) -> bool {
        self.git_settings.contains_key(file)
            && is_direct(file)
            && Identity::of(file).as_ref() == self.guarded.get(file)
    }

    pub fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.folder].into_iter().chain(&self.shared_git_folder)
    }

    /// The files in which people leave keys.
    pub fn likely_key_files(&self) -> impl Iterator<Item = &PathBuf> {
        let settings =
            self.guarded.keys().filter(|path| path.ends_with(".envrc") || path.ends_with(".mcp.json"));
        self.dotenv_files.iter().chain(settings).chain(self.git_settings.keys())
    }

    fn blank(folder: &Path, home: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            shared_git_folder: shared_git_folder(folder),
            home: home.to_owned(),
            git: Git::find(folder),
            guarded: BTreeMap::new(),
            private: BTreeSet::new(),
            dotenv_files: Vec::new(),
            git_settings: BTreeMap::new(),
            taken: Timestamp::now(),
        }
    }

    /// Hooks are often links to scripts in the project, so what a link leads to is guarded with it.
    fn guard(&mut self, path: PathBuf) {
        let Some(identity) = Identity::of(&path) else { return };
        let is_git_link = path.ends_with(".git");
        let links = entries(&path).chain([path.clone()]).filter(|link| !is_git_link && link.is_symlink());
        for target in links.filter_map(|link| link.canonicalize().ok()) {
            if self.roots().any(|root| target.starts_with(root) && target != *root) {
                self.guarded.extend(Identity::of(&target).map(|identity| (target, identity)));
            }
        }
        self.guarded.insert(path, identity);
    }

    fn guard_repository(&mut self, git_folder: &Path) {
        for name in [GIT_HOOKS, GIT_COMMON_FOLDER] {
            self.guard(git_folder.join(name));
        }
        for file in GIT_SETTINGS.map(|name| git_folder.join(name)).into_iter().filter(|file| file.is_file()) {
            let text = fs::read(&file).unwrap_or_default();
            let words = String::from_utf8_lossy(&text).to_lowercase();
            if words.contains("hookspath") || words.contains("include") {
                let settings = self.git.settings_in(&text).unwrap_or_default();
                let named =
                    settings.iter().filter_map(|setting| setting.leads_to(git_folder)?.canonicalize().ok());
                named.for_each(|path| self.guard(path));
            }
            self.git_settings.insert(file.clone(), text);
            self.guard(file);
        }
    }
}

/// An agent could have written the `.git` file, so the repository must name this folder in return.
fn shared_git_folder(folder: &Path) -> Option<PathBuf> {
    let pointer = folder.join(".git");
    let own = follow_pointer(&pointer).filter(|own| !own.starts_with(folder))?;
    let shared = follow_pointer(&own.join(GIT_COMMON_FOLDER))?;
    (follow_pointer(&own.join("gitdir"))? == pointer && own.parent()? == shared.join("worktrees"))
        .then_some(shared)
}
