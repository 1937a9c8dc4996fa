//! Questions about paths that an agent may have tampered with.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use rustix::fs::Access;
use serde::{Deserialize, Serialize};

/// Tells a file from another that has taken its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    device: u64,
    inode: u64,
    /// Inode numbers are used again.
    created: Option<SystemTime>,
    link: Option<std::ffi::OsString>,
}

impl Identity {
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        let link = metadata.is_symlink().then(|| fs::read_link(path).unwrap_or_default().into());
        Some(Self { device: metadata.dev(), inode: metadata.ino(), created: metadata.created().ok(), link })
    }

    pub fn is_link(&self) -> bool {
        self.link.is_some()
    }
}

/// Whether it exists, and no link is on the way to it.
pub fn is_direct(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}

/// Whether somebody who can write in `folder` could make `path` lead elsewhere.
pub fn passes_through(path: &Path, folder: &Path) -> bool {
    path.is_relative()
        || path.ancestors().any(|step| step.canonicalize().is_ok_and(|real| real.starts_with(folder)))
}

pub fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

/// Finds a program on `PATH`, but not among the files of `working_folder`: an agent may have put it there.
pub fn trusted_program(name: impl AsRef<Path>, working_folder: &Path) -> Option<PathBuf> {
    let mut candidates = search_path().into_iter().map(|folder| folder.join(&name));
    candidates.find(|path| is_program(path) && !passes_through(path, working_folder))
}

pub fn is_program(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The last component, or nothing if it is not text.
pub fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
