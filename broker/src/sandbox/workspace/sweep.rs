//! After the command: setting aside what it left to be run outside the sandbox. Nothing is deleted.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::git::{Setting, follow_pointer};
use super::survey::{GIT_COMMON_FOLDER, GIT_HOOKS, GIT_SETTINGS, Survey};
use super::walk::{Found, Walk, unlock};
use crate::sandbox::paths::{Identity, entries, name_of};

const SET_ASIDE: &str = "from-agent";

struct Sweep<'a> {
    survey: &'a Survey,
    git_folders: BTreeSet<PathBuf>,
    notes: Vec<String>,
}

impl Survey {
    /// Returns what the user should be told.
    pub fn sweep(&self) -> Vec<String> {
        let intact = self.guarded.iter().filter(|(path, was)| Identity::of(path).as_ref() == Some(was));
        let skipped = intact.map(|(path, _)| path).chain(&self.private).cloned().collect();
        let walk = Walk { home: &self.home, skipped: &skipped, thorough: true };
        let found: Vec<_> = self.roots().flat_map(|root| walk.through(root)).collect();

        let git_folders = found.iter().filter(|(_, finding)| matches!(finding, Found::GitFolder));
        let git_folders = git_folders.map(|(path, _)| path.clone()).collect();
        let mut sweep = Sweep { survey: self, git_folders, notes: Vec::new() };
        // Deepest first: moving a folder changes the paths of all in it.
        for (path, finding) in found.iter().rev() {
            match finding {
                Found::Guarded => sweep.guarded(path),
                Found::GitPointer => sweep.pointer(path),
                Found::GitFolder => sweep.repository(path),
                Found::Unreadable => sweep.note(path, "could not be checked"),
                Found::Private | Found::Dotenv => {}
            }
        }
        sweep.notes
    }
}

impl Sweep<'_> {
    fn guarded(&mut self, path: &Path) {
        let is_empty_folder =
            !path.is_symlink() && fs::read_dir(path).is_ok_and(|mut it| it.next().is_none());
        match self.survey.guarded.get(path) {
            _ if is_empty_folder => {}
            // Only somebody outside can replace a mounted file, and that lifts the mount.
            Some(was) if !was.is_link() => {
                self.note(path, "was replaced during the run, and so writable: check it")
            }
            _ => self.set_aside(path),
        }
    }

    /// It may lead to a git folder that has been checked, and nowhere else.
    fn pointer(&mut self, path: &Path) {
        if !follow_pointer(path).is_some_and(|target| self.git_folders.contains(&target)) {
            self.set_aside(path);
        }
    }

    fn repository(&mut self, git_folder: &Path) {
        let (hooks, common) = (git_folder.join(GIT_HOOKS), git_folder.join(GIT_COMMON_FOLDER));
        // Read first, as setting something aside changes it.
        let moved = self.changed(git_folder);
        let is_suspect = |sweep: &Self, path: &Path| sweep.is_new(path) && (moved || sweep.changed(path));
        if is_suspect(self, &common) {
            self.pointer(&common);
        }
        if hooks.is_symlink() {
            if is_suspect(self, &hooks) {
                self.set_aside(&hooks);
            }
        } else if self.is_new(&hooks) {
            unlock(&hooks, 0o500);
            let all_suspect = is_suspect(self, &hooks);
            // Git runs only hooks of known names, and none of those has a dot.
            for hook in entries(&hooks).filter(|hook| !name_of(hook).contains('.')) {
                if all_suspect || self.changed(&hook) {
                    self.set_aside(&hook);
                }
            }
        }
        for file in GIT_SETTINGS.map(|name| git_folder.join(name)) {
            if is_suspect(self, &file) && self.filter_settings(&file).is_err() {
                self.set_aside(&file);
            }
        }
    }

    /// Keeps a copy, and then takes out each new setting that is not known to be harmless.
    fn filter_settings(&mut self, file: &Path) -> Result<()> {
        let Survey { git, git_settings, folder, .. } = self.survey;
        let before =
            git_settings.get(file).map(|text| git.settings_in(text)).transpose()?.unwrap_or_default();
        let is_submodule_link = |setting: &Setting| {
            let tree =
                file.parent().and_then(|git_folder| git_folder.join(&setting.value).canonicalize().ok());
            setting.key == "core.worktree" && tree.is_some_and(|tree| tree.starts_with(folder))
        };
        let now = git.settings(file)?;
        let doubtful = now.difference(&before).filter(|new| !new.is_harmless() && !is_submodule_link(new));
        let keys: BTreeSet<&str> = doubtful.map(|setting| setting.key.as_str()).collect();
        if keys.is_empty() {
            return Ok(());
        }
        let copy = make_room_beside(file);
        fs::copy(file, &copy)?;
        keys.iter().try_for_each(|key| git.unset(file, key))?;
        let keys = Vec::from_iter(keys).join(", ");
        self.note(file, &format!("gained {keys}, now taken out; see {}", name_of(&copy)));
        Ok(())
    }

    fn is_new(&self, path: &Path) -> bool {
        Identity::of(path).is_some_and(|now| self.survey.guarded.get(path) != Some(&now))
    }

    /// The survey passes over folders of dependencies, so a repository there may be unknown and yet untouched.
    /// No program can set the time of change, but some file systems count it in steps of two seconds.
    fn changed(&self, path: &Path) -> bool {
        !path.symlink_metadata().is_ok_and(|metadata| metadata.ctime() < self.survey.taken.as_second() - 2)
    }

    fn set_aside(&mut self, path: &Path) {
        let aside = make_room_beside(path);
        let outcome = match fs::rename(path, &aside) {
            Ok(()) => format!("renamed to {}", name_of(&aside)),
            Err(error) => format!("it cannot be renamed: {error}"),
        };
        self.note(path, &format!("is new and could run outside the sandbox; {outcome}"));
    }

    fn note(&mut self, path: &Path, what: &str) {
        self.notes
            .push(format!("{} {what}", path.strip_prefix(&self.survey.folder).unwrap_or(path).display()));
    }
}

/// An unused name in the same folder, which is made writable if need be.
fn make_room_beside(path: &Path) -> PathBuf {
    unlock(path.parent().unwrap_or(path), 0o700);
    let mut aside = path.with_added_extension(SET_ASIDE);
    for number in 2u64.. {
        if aside.symlink_metadata().is_err() {
            break;
        }
        aside = path.with_added_extension(format!("{SET_ASIDE}-{number}"));
    }
    aside
}
