//! The folder that holds the policy, the keys and the data.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use keyleash_policy::Policy;
use keyleash_policy::settings::SecretPlace;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::store::MasterKey;

pub const MASTER_KEY_VARIABLE: &str = "KEYLEASH_MASTER_KEY";
const STARTER_POLICY: &str = include_str!("starter.toml");

#[derive(Clone)]
pub struct Home {
    /// In place of the one in the environment or the file.
    master_key: Option<MasterKey>,
    pub folder: PathBuf,
    pub policy_file: PathBuf,
}

/// Proof that no other process has the home's stores open.
pub struct HomeLock {
    _file: File,
}

/// What `serve` leaves in `running.json`. It is current only while the home is locked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    pub pid: u32,
    pub gateway: String,
    pub console: String,
    /// The name on the listeners' certificate, where it is not the address in the URLs.
    pub certificate_name: Option<String>,
    /// Its [`Home::private_files`] at the start, which a sandbox must hide.
    #[serde(default)]
    pub files: Vec<PathBuf>,
}

impl Home {
    /// `KEYLEASH_HOME`, or else the platform's data folder; never the working folder.
    pub fn locate(policy_file: Option<&Path>) -> anyhow::Result<Self> {
        let named = std::env::var_os("KEYLEASH_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let folder = named.or_else(|| Some(Self::usual()?.folder)).context("set KEYLEASH_HOME")?;
        let mut home = Self::at(std::path::absolute(folder)?);
        if let Some(file) = policy_file {
            home.policy_file = std::path::absolute(file)?;
        }
        Ok(home)
    }

    /// Where the home is when `KEYLEASH_HOME` is not set.
    pub fn usual() -> Option<Self> {
        Some(Self::at(dirs::data_dir()?.join("keyleash")))
    }

    pub fn at(folder: PathBuf) -> Self {
        Self { policy_file: folder.join("keyleash.toml"), folder, master_key: None }
    }

    pub fn with_master_key(&self, key: MasterKey) -> Self {
        Self { master_key: Some(key), ..self.clone() }
    }

    /// Makes what is missing, and replaces nothing.
    pub fn create(&self) -> anyhow::Result<()> {
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            fs::set_permissions(&self.folder, Permissions::from_mode(0o700))?;
            let has_key = std::env::var_os(MASTER_KEY_VARIABLE).is_some() || self.master_key_file().exists();
            if !has_key && !self.exists() {
                write_private(&self.master_key_file(), MasterKey::generate().as_bytes())?;
            }
            if !self.policy_file.exists() {
                write_private(&self.policy_file, STARTER_POLICY.as_bytes())?;
            }
            io::Result::Ok(())
        };
        create().with_context(|| format!("cannot make the home {}", self.folder.display()))
    }

    pub fn exists(&self) -> bool {
        self.store_file().exists()
    }

    /// Whether `init` has run to its end. It never touches a cluster, so that a seed has every key.
    pub fn is_complete(&self) -> bool {
        self.exists() && (self.admin_key_file().exists() || self.mirror_file().exists())
    }

    pub fn require(&self) -> anyhow::Result<()> {
        ensure!(self.exists(), "there is no Keyleash home at {}; run `keyleash init`", self.folder.display());
        Ok(())
    }

    /// None while another process has it.
    pub fn try_lock(&self) -> anyhow::Result<Option<HomeLock>> {
        let path = self.folder.join("lock");
        let file = private_file(&path).with_context(|| format!("cannot open {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => {
                // Whoever wrote it is gone.
                fs::remove_file(self.running_file()).ok();
                Ok(Some(HomeLock { _file: file }))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock the home"),
        }
    }

    pub fn running(&self) -> Option<Running> {
        serde_json::from_slice(&fs::read(self.running_file()).ok()?).ok()
    }

    pub fn master_key(&self) -> anyhow::Result<MasterKey> {
        if let Some(key) = &self.master_key {
            return Ok(key.clone());
        }
        match std::env::var(MASTER_KEY_VARIABLE) {
            Ok(text) => MasterKey::parse(&Zeroizing::new(text)).context(MASTER_KEY_VARIABLE),
            Err(_) => MasterKey::parse(
                &read_private(&self.master_key_file())
                    .with_context(|| format!("no master key in the home or in {MASTER_KEY_VARIABLE}"))?,
            ),
        }
    }

    pub fn admin_key(&self) -> anyhow::Result<SecretString> {
        Ok(read_private(&self.admin_key_file()).context("set KEYLEASH_KEY to your user key")?.trim().into())
    }

    /// A path that the policy file names.
    pub fn beside_policy(&self, path: impl AsRef<Path>) -> PathBuf {
        self.policy_file.parent().unwrap_or(&self.folder).join(path)
    }

    /// The files that no agent may read, and that need not be in the home.
    pub fn private_files(&self, policy: &Policy) -> Vec<PathBuf> {
        let secrets = policy.secret_sources().values().filter_map(|source| match &source.place {
            SecretPlace::File(path) => Some(path),
            _ => None,
        });
        let named = secrets.chain(policy.server().tls.iter().map(|tls| &tls.key));
        named.map(|path| self.beside_policy(path)).chain([self.policy_file.clone()]).collect()
    }

    pub fn store_file(&self) -> PathBuf {
        self.folder.join("store.db")
    }

    pub fn mirror_file(&self) -> PathBuf {
        self.folder.join("cluster.db")
    }

    pub fn audit_file(&self) -> PathBuf {
        self.folder.join("audit.db")
    }

    pub fn admin_key_file(&self) -> PathBuf {
        self.folder.join("admin.key")
    }

    pub fn running_file(&self) -> PathBuf {
        self.folder.join("running.json")
    }

    pub fn master_key_file(&self) -> PathBuf {
        self.folder.join("master.key")
    }
}

/// Opens a file, making it for its owner alone if it is missing.
pub fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).append(true).mode(0o600).open(path)
}

/// Replaces a file whole and durably, for its owner alone.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

fn read_private(path: &Path) -> anyhow::Result<Zeroizing<String>> {
    let unreadable = || format!("cannot read {}", path.display());
    if fs::metadata(path).with_context(unreadable)?.permissions().mode() & 0o077 != 0 {
        bail!("other users can read {0}; run `chmod 600 {0}`", path.display());
    }
    Ok(Zeroizing::new(fs::read_to_string(path).with_context(unreadable)?))
}
