//! Finding, at any depth, the files of a working folder that need care.

use std::collections::BTreeSet;
use std::fs::{self, FileType, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::sandbox::dotenv;
use crate::sandbox::paths::name_of;

/// Tools outside the sandbox run these, or take an agent's permissions from them.
const GUARDED: &[&str] = &[
    ".envrc",
    ".direnv",
    ".mcp.json",
    ".claude",
    ".codex",
    ".cursor",
    ".gemini",
    ".windsurf",
    ".continue",
    ".opencode",
    "opencode.json",
    ".aider.conf.yml",
    ".vscode",
    ".husky",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    "lefthook-local.yml",
    ".lefthook.yml",
];
/// The same, where the working folder holds the user's home.
const GUARDED_IN_HOME: &[&str] = &[
    ".bashrc",
    ".bash_aliases",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".profile",
    ".zshenv",
    ".zprofile",
    ".zshrc",
    ".gitconfig",
    ".config",
    ".local",
    ".ssh",
];
const CREDENTIAL_FOLDERS: [&str; 7] = [".ssh", ".aws", ".azure", ".gnupg", ".kube", ".oci", ".config/gcloud"];
/// Large, and full of other people's settings files, which no tool reads there.
const DEPENDENCY_FOLDERS: [&str; 5] = ["node_modules", "target", ".venv", "venv", "__pycache__"];
/// The only parts of a git folder that hold further git folders.
const NESTING_GIT_FOLDERS: [&str; 2] = ["modules", "worktrees"];

pub enum Found {
    Guarded,
    GitFolder,
    /// A `.git` that is a file or a link.
    GitPointer,
    /// Credentials, or a socket of some service on the host.
    Private,
    Dotenv,
    Unreadable,
}

pub struct Walk<'a> {
    pub home: &'a Path,
    pub skipped: &'a BTreeSet<PathBuf>,
    /// After a run: it looks where an agent would hide things, and opens folders that one has locked.
    pub thorough: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Project,
    Dependencies,
    Git,
}

impl Walk<'_> {
    /// A folder comes before what is in it.
    pub fn through(&self, root: &Path) -> Vec<(PathBuf, Found)> {
        let mut found = Vec::new();
        let mut folders = vec![(root.to_owned(), Place::Project)];
        while let Some((folder, mut place)) = folders.pop() {
            let Some(entries) = self.list(&folder) else {
                found.push((folder, Found::Unreadable));
                continue;
            };
            let has = |name: &str| entries.iter().any(|(path, _)| name_of(path).eq_ignore_ascii_case(name));
            if !self.thorough && folder != root && has("master.key") && has("store.db") {
                found.push((folder, Found::Private));
                continue;
            }
            if is_dot_git(&folder) {
                place = Place::Git;
            }
            let is_git = is_dot_git(&folder) || (has("HEAD") && (has("objects") || has("commondir")));
            if is_git {
                found.push((folder, Found::GitFolder));
            }
            for (path, kind) in entries {
                if self.skipped.contains(&path) {
                    continue;
                }
                let name = name_of(&path);
                let finding = self.classify(&path, kind, place);
                let is_dependency = place == Place::Project && DEPENDENCY_FOLDERS.contains(&name);
                let enter = kind.is_dir()
                    && !matches!(finding, Some(Found::Private))
                    && (self.thorough || !is_dependency)
                    && !(is_git && place == Place::Git && !NESTING_GIT_FOLDERS.contains(&name));
                found.extend(finding.map(|finding| (path.clone(), finding)));
                if enter {
                    folders.push((path, if is_dependency { Place::Dependencies } else { place }));
                }
            }
        }
        found
    }

    fn classify(&self, path: &Path, kind: FileType, place: Place) -> Option<Found> {
        let name = name_of(path);
        let among = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        let is_private = || {
            kind.is_socket()
                || (!kind.is_file() && CREDENTIAL_FOLDERS.iter().any(|known| path.ends_with(known)))
        };
        if is_dot_git(path) && !kind.is_dir() {
            Some(Found::GitPointer)
        } else if !self.thorough && is_private() {
            Some(Found::Private)
        } else if place != Place::Project {
            None
        } else if among(GUARDED) || (among(GUARDED_IN_HOME) && path.parent() == Some(self.home)) {
            Some(Found::Guarded)
        } else {
            (!kind.is_dir() && dotenv::is_named_like_one(name)).then_some(Found::Dotenv)
        }
    }

    fn list(&self, folder: &Path) -> Option<Vec<(PathBuf, FileType)>> {
        if self.thorough {
            unlock(folder, 0o500);
        }
        let entries = fs::read_dir(folder).ok()?.flatten();
        Some(entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?))).collect())
    }
}

/// Gives a folder's owner these permissions back, if that is this user.
pub fn unlock(folder: &Path, needed: u32) {
    if let Ok(metadata) = folder.symlink_metadata()
        && metadata.is_dir()
        && metadata.mode() & needed != needed
    {
        let _ = fs::set_permissions(folder, Permissions::from_mode(metadata.mode() | needed));
    }
}

fn is_dot_git(path: &Path) -> bool {
    name_of(path).eq_ignore_ascii_case(".git")
}
