//! Stand-ins for guarded files that do not exist, so that there is something to mount read-only.
//!
//! Most are empty folders, which git does not see. Runs in one folder share them: each holds a shared
//! lock, and the last to leave removes them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::sandbox::paths::entries;

pub const PLACEHOLDER_NAMES: [&str; 4] = [".envrc", ".mcp.json", ".claude", ".codex"];
const HOOKS: &str = ".git/hooks";
/// Git takes its settings and hooks from the folder that this file names. `.` is the same as no file.
const COMMON_FOLDER: (&str, &str) = (".git/commondir", ".\n");
/// The time of last change by which a placeholder is known.
const MARK: Duration = Duration::from_secs(1_000_000_006);

pub struct Placeholders {
    folder: PathBuf,
    locks: Vec<File>,
}

impl Placeholders {
    /// Leaves an empty folder empty, as `git clone URL .` and project generators need it.
    pub fn lay(folder: &Path) -> Self {
        let mut locks = Vec::new();
        if entries(folder).next().is_some() {
            for path in paths(folder) {
                // Where this fails the file exists, or the agent could not make it either.
                let _ = create(&path);
                locks.extend(open_marked(&path).filter(|file| file.lock_shared().is_ok()));
            }
        }
        Self { folder: folder.to_owned(), locks }
    }

    /// Removes those that no run is using.
    pub fn clear(folder: &Path) {
        for path in paths(folder) {
            if let Some(_unused) = open_marked(&path).filter(|file| file.try_lock().is_ok()) {
                let _ = if path.is_dir() { fs::remove_dir(&path) } else { fs::remove_file(&path) };
            }
        }
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        self.locks.clear();
        Self::clear(&self.folder);
    }
}

fn paths(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let is_repository = folder.join(".git").symlink_metadata().is_ok_and(|git| git.is_dir());
    let in_git = [HOOKS, COMMON_FOLDER.0].into_iter().filter(move |_| is_repository);
    PLACEHOLDER_NAMES.into_iter().chain(in_git).map(|name| folder.join(name))
}

fn create(path: &Path) -> io::Result<()> {
    let mark = SystemTime::UNIX_EPOCH + MARK;
    if !path.ends_with(COMMON_FOLDER.0) {
        fs::create_dir(path)?;
        return File::open(path)?.set_modified(mark);
    }
    // Git stops at an empty one, so it appears whole.
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(COMMON_FOLDER.1.as_bytes())?;
    file.as_file().set_permissions(path.with_file_name("HEAD").metadata()?.permissions())?;
    file.as_file().set_modified(mark)?;
    Ok(file.persist_noclobber(path).map(drop)?)
}

fn open_marked(path: &Path) -> Option<File> {
    let metadata = path.symlink_metadata().ok().filter(|metadata| metadata.is_dir() || metadata.is_file())?;
    (metadata.modified().ok()? == SystemTime::UNIX_EPOCH + MARK).then(|| File::open(path).ok())?
}
