//! A sandbox's file system, as a table of mounts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::sandbox::paths::{Identity, is_direct};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mount {
    ReadOnly,
    Writable,
    /// An empty, writable folder in memory.
    Fresh,
    /// An empty, read-only file or folder.
    Absent,
    Link(PathBuf),
    /// Another path of the host.
    From {
        source: PathBuf,
        writable: bool,
    },
}

/// Paths sort by component, so each mount comes after those that enclose it.
#[derive(Clone, Default)]
pub struct Layout {
    mounts: BTreeMap<PathBuf, Mount>,
    /// The mount points that lie in a writable folder, as they were when they were chosen.
    exposed: BTreeMap<PathBuf, Identity>,
}

impl Layout {
    pub fn mounts(&self) -> &BTreeMap<PathBuf, Mount> {
        &self.mounts
    }

    pub fn put(&mut self, path: impl Into<PathBuf>, mount: Mount) {
        self.mounts.insert(path.into(), mount);
    }

    /// Shows a path, unless it is in sight already.
    pub fn show(&mut self, path: &Path) {
        if !self.shows(path) {
            self.put(path, Mount::ReadOnly);
        }
    }

    /// Makes a path read-only, if it is writable.
    pub fn guard(&mut self, path: &Path) {
        if self.is_writable(path) && is_direct(path) {
            self.put(path, Mount::ReadOnly);
        }
    }

    /// Covers a path, if it is in sight. Mounts below it still show.
    pub fn cover(&mut self, path: &Path) {
        if self.shows(path) && is_direct(path) {
            self.put(path, Mount::Absent);
        }
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.enclosing(path) == Some(&Mount::Writable)
    }

    /// A mount point cannot be renamed, but a folder above it can, and another put in its place. So each
    /// writable folder on the way to a mount is pinned.
    pub fn pin(&mut self) {
        let in_writable = |path: &&Path| path.parent().is_some_and(|parent| self.is_writable(parent));
        let points = self.mounts.keys().flat_map(|path| path.ancestors().take_while(in_writable));
        self.exposed = points.filter_map(|path| Some((path.to_owned(), Identity::of(path)?))).collect();
    }

    /// The folders below `root` that must stay where they are and have no mount of their own, deepest first.
    pub fn pinned_below(&self, root: &Path) -> impl Iterator<Item = &PathBuf> {
        let is_pinned = move |path: &&PathBuf| path.starts_with(root) && !self.mounts.contains_key(*path);
        self.exposed.keys().rev().filter(is_pinned)
    }

    /// Without the mount points that have since been replaced from outside. The running agent can write
    /// there now, and a link in such a place would have any file of the host mounted.
    pub fn without_replaced(&self) -> Self {
        let mut layout = self.clone();
        for path in self.exposed.keys().filter(|path| self.is_replaced(path)) {
            layout.mounts.remove(path);
            layout.exposed.remove(path);
        }
        layout
    }

    pub fn is_exposed(&self, path: &Path) -> bool {
        self.exposed.contains_key(path)
    }

    pub fn is_replaced(&self, path: &Path) -> bool {
        self.exposed.get(path).is_some_and(|was| Identity::of(path).as_ref() != Some(was) || !is_direct(path))
    }

    fn shows(&self, path: &Path) -> bool {
        matches!(self.enclosing(path), Some(Mount::ReadOnly | Mount::Writable))
    }

    fn enclosing(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|folder| self.mounts.get(folder))
    }
}
