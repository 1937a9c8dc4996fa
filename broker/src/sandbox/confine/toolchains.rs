//! The user's compilers and interpreters, without the rest of the folders that they live in.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::sandbox::paths::{is_direct, name_of, passes_through, search_path, trusted_program};

/// Version managers, whose commands on `PATH` are only stubs, and the variable that finds each from
/// another home.
const MANAGERS: [(&str, Option<&str>); 16] = [
    (".rustup", Some("RUSTUP_HOME")),
    (".pyenv", Some("PYENV_ROOT")),
    (".rbenv", Some("RBENV_ROOT")),
    (".nvm", Some("NVM_DIR")),
    (".volta", Some("VOLTA_HOME")),
    (".asdf", Some("ASDF_DATA_DIR")),
    (".sdkman/candidates", None),
    (".bun/install/global", None),
    (".local/lib", None),
    (".local/pipx/venvs", None),
    (".local/share/pipx/venvs", None),
    (".local/share/mise/installs", None),
    (".local/share/uv/python", None),
    (".local/share/uv/tools", None),
    (".local/share/fnm", None),
    (".local/share/claude", None),
];
/// What a `bin` folder needs beside it.
const PREFIX_PARTS: [&str; 6] = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];
const VARIABLES: [&str; 4] = ["JAVA_HOME", "GOROOT", "RUSTUP_HOME", "PYENV_ROOT"];

pub struct Toolchains<'a> {
    pub working_folder: &'a Path,
    pub home: &'a Path,
}

impl Toolchains<'_> {
    /// The paths to show read-only, `program`'s among them.
    pub fn paths(&self, program: &OsStr) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = self.managers().map(|(folder, _)| folder).collect();
        paths.extend(VARIABLES.iter().filter_map(|name| self.resolve(Path::new(&std::env::var_os(name)?))));
        for folder in search_path().iter().filter_map(|folder| self.resolve(folder)) {
            paths.extend(self.with_prefix(&folder));
        }
        let program = match Path::new(program) {
            path if path.is_absolute() => Some(path.to_owned()),
            name => trusted_program(name, self.working_folder),
        };
        if let Some(program) = program {
            let folder =
                program.parent().filter(|folder| folder.ends_with("bin") || folder.ends_with(".bin"));
            paths.extend(
                folder.and_then(|folder| self.resolve(folder)).iter().flat_map(|it| self.with_prefix(it)),
            );
            paths.extend(self.installation(&program));
        }
        paths.sort();
        paths
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        self.managers().filter_map(|(folder, variable)| Some((variable?, folder)))
    }

    /// Where a path really leads, unless an agent could have chosen that, or it would show too much.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let in_writable_home = self.home.starts_with(self.working_folder) && is_direct(path);
        let real = path.canonicalize().ok()?;
        let too_wide = self.home.starts_with(&real)
            || self.working_folder.starts_with(&real)
            || real == Path::new("/tmp");
        (!too_wide && (in_writable_home || !passes_through(path, self.working_folder))).then_some(real)
    }

    fn managers(&self) -> impl Iterator<Item = (PathBuf, Option<&'static str>)> {
        MANAGERS
            .iter()
            .filter_map(|(folder, variable)| Some((self.resolve(&self.home.join(folder))?, *variable)))
    }

    /// A folder of commands with its libraries, and for a virtual environment its interpreter's too.
    fn with_prefix(&self, folder: &Path) -> Vec<PathBuf> {
        let python = Some(folder.join("python3")).filter(|_| folder.with_file_name("pyvenv.cfg").exists());
        self.prefix_parts(folder)
            .into_iter()
            .chain(python.iter().flat_map(|it| self.installation(it)))
            .collect()
    }

    /// All that the file behind a command's link needs.
    fn installation(&self, command: &Path) -> Vec<PathBuf> {
        let Some(real) = self.resolve(command) else { return Vec::new() };
        let packages = real.ancestors().filter(|folder| name_of(folder) == "node_modules").last();
        match (packages, real.parent()) {
            (Some(packages), _) => vec![packages.to_owned()],
            (None, Some(folder)) if folder.ends_with("bin") => self.prefix_parts(folder),
            _ => vec![real.clone()],
        }
    }

    fn prefix_parts(&self, folder: &Path) -> Vec<PathBuf> {
        let is_personal = |prefix: &&Path| *prefix == self.home || *prefix == self.home.join(".local");
        let prefix = folder.parent().filter(|prefix| folder.ends_with("bin") && !is_personal(prefix));
        let parts = prefix.iter().flat_map(|prefix| PREFIX_PARTS.map(|part| prefix.join(part)));
        parts.filter_map(|part| self.resolve(&part)).chain([folder.to_owned()]).collect()
    }
}
