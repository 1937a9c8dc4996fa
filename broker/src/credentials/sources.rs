//! Secrets by name, from the store or from wherever `[secrets.NAME]` says.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Request;
use keyleash_policy::Policy;
use keyleash_policy::settings::{SecretPlace, VaultSecret};
use percent_encoding::percent_encode;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::key::{RESERVED, sensitive};
use super::lease::{Lease, Leased};
use super::remote::Remote;
use super::secrets::Value;
use super::{Secret, Secrets, trim_secret, unavailable};
use crate::home::Home;
use crate::outbound::Dialler;
use crate::refusal::Refused;

const LARGEST_SECRET: usize = 256 << 10;
/// Long enough for a person to unlock a password manager.
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub(super) struct Sources {
    pub(super) secrets: Arc<Secrets>,
    external: HashMap<String, Source>,
}

struct Source {
    place: Place,
    refresh: Duration,
    lease: Arc<Lease<Value>>,
}

#[derive(Clone)]
pub(super) enum Place {
    Env(String),
    File(PathBuf),
    Command { program: PathBuf, arguments: Vec<String>, folder: PathBuf },
    Vault(Remote, Box<VaultSecret>),
}

impl Sources {
    pub(super) fn new(
        policy: &Policy,
        secrets: &Arc<Secrets>,
        home: &Home,
        dialler: &Arc<Dialler>,
    ) -> anyhow::Result<Arc<Self>> {
        let mut external = HashMap::new();
        for (name, source) in policy.secret_sources() {
            let place = Place::new(&source.place, home, dialler)?;
            external.insert(name.clone(), Source { place, refresh: source.refresh, lease: Lease::new() });
        }
        Ok(Arc::new(Self { secrets: secrets.clone(), external }))
    }

    /// A source that fails is never covered for by an older value: it may have been withdrawn on purpose.
    pub(super) async fn value(self: &Arc<Self>, name: &str) -> Refused<Value> {
        let Some(source) = self.external.get(name) else { return self.secrets.value(name) };
        let read = || self.clone().read(name.to_owned(), source.place.clone(), source.refresh);
        Ok(Value::clone(&*source.lease.get(0, read).await?))
    }

    /// The future's type is erased, since reading Vault needs another secret.
    fn read(
        self: Arc<Self>,
        name: String,
        place: Place,
        refresh: Duration,
    ) -> BoxFuture<'static, Refused<Arc<Leased<Value>>>> {
        Box::pin(async move {
            let read = tokio::time::timeout(TIME_LIMIT, place.read(&self)).await;
            let bytes = read.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).and_then(|bytes| {
                match trim_secret(&bytes) {
                    [] => Err(io::Error::other("it is empty")),
                    trimmed => Ok(trimmed.to_vec()),
                }
            });
            let bytes =
                bytes.map_err(|cause| unavailable(format!("the secret `{name}` cannot be read: {cause}")))?;
            Ok(Leased::kept_for(self.secrets.take_external(&name, bytes.into()), refresh))
        })
    }
}

impl Place {
    pub(super) fn new(place: &SecretPlace, home: &Home, dialler: &Arc<Dialler>) -> anyhow::Result<Self> {
        Ok(match place {
            SecretPlace::Env(name) => Self::Env(name.clone()),
            SecretPlace::File(path) => Self::File(home.beside_policy(path)),
            SecretPlace::Command { program, arguments } => Self::Command {
                program: if program.contains('/') { home.beside_policy(program) } else { program.into() },
                arguments: arguments.clone(),
                // Not the gateway's working folder, which an agent may be able to write to.
                folder: home.beside_policy("."),
            },
            SecretPlace::Vault(secret) => {
                Self::Vault(Remote::at("Vault", &secret.url, home, dialler)?, secret.clone())
            }
        })
    }

    async fn read(&self, sources: &Arc<Sources>) -> io::Result<Secret> {
        match self {
            Self::Env(name) => std::env::var_os(name)
                .map(|value| value.into_encoded_bytes().into())
                .ok_or_else(|| io::Error::other(format!("{name} is not in the gateway's environment"))),
            Self::File(path) => read_limited(tokio::fs::File::open(path).await?).await,
            Self::Command { program, arguments, folder } => {
                run(Command::new(program).args(arguments).current_dir(folder)).await
            }
            Self::Vault(vault, secret) => read_vault(vault, secret, sources).await.map_err(io::Error::other),
        }
    }
}

/// What it writes to standard error is dropped, as that may hold the secret too.
async fn run(command: &mut Command) -> io::Result<Secret> {
    command.env_remove("KEYLEASH_MASTER_KEY").env_remove("KEYLEASH_KEY");
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let output = read_limited(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).await?;
    match child.wait().await? {
        status if status.success() => Ok(output),
        status => Err(io::Error::other(format!("its command ended with {status}"))),
    }
}

async fn read_limited(from: impl AsyncRead + Unpin) -> io::Result<Secret> {
    let mut bytes = Secret::default();
    if from.take(LARGEST_SECRET as u64 + 1).read_to_end(&mut bytes).await? > LARGEST_SECRET {
        return Err(io::Error::other(format!("it is larger than {LARGEST_SECRET} bytes")));
    }
    Ok(bytes)
}

async fn read_vault(vault: &Remote, secret: &VaultSecret, sources: &Arc<Sources>) -> Refused<Secret> {
    let VaultSecret { namespace, mount, path, field, token, .. } = secret;
    let mut request =
        Request::builder().header("x-vault-token", sensitive("", &sources.value(token).await?.bytes)?);
    if let Some(namespace) = namespace {
        request = request.header("x-vault-namespace", namespace);
    }
    let segments = ["v1", mount, "data", path]
        .into_iter()
        .flat_map(|part| part.split('/'))
        .filter(|part| !part.is_empty());
    let below: String =
        segments.map(|segment| format!("/{}", percent_encode(segment.as_bytes(), RESERVED))).collect();
    let reply = vault.call(request, &below, "").await?;
    if !reply.status().is_success() {
        return Err(unavailable(format!("Vault answered {}", reply.status())));
    }
    let reply: serde_json::Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let value = reply.pointer("/data/data").and_then(|fields| fields.get(field)?.as_str());
    Ok(value
        .ok_or_else(|| unavailable(format!("Vault has no text in the field `{field}`")))?
        .as_bytes()
        .to_vec()
        .into())
}
