//! The gateway's side of `keyleash verify`. It is kept in memory: the decoys are on this node's loopback.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::{Extension, Json};
use keyleash_policy::{Authority, Host, Policy};
use keyleash_sdk::{Code, Kill, KillTarget, Role, TaskQuery, User, is_probe};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::audit::Subject;
use crate::broker::{Asker, Broker, Config};
use crate::identities::require_any;
use crate::openapi::{Api, post};
use crate::random;
use crate::refusal::{Refusal, Refused};
use crate::tokens::Node;

/// A task with this label is the trial's.
pub const LABEL: &str = "keyleash.verify";
/// Of a trial, and of each of its tasks.
pub const LIFE: Duration = Duration::from_secs(120);
pub const GRANTED_HOST: &str = "granted.verify.invalid";
pub const OFF_LIST_HOST: &str = "off-list.verify.invalid";
pub const SEARCH_BYTES: usize = 4 << 20;
const SECRET: &str = "verify";

/// By id.
#[derive(Default)]
pub struct Trials(Mutex<HashMap<String, Trial>>);

struct Trial {
    agent: String,
    user: String,
    opened: Instant,
    /// Holds the temporary services and their secret, and nothing else.
    config: Option<Arc<Config>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Opening {
    pub agent: String,
    /// None when the gateway is on another machine.
    pub service: Option<TemporaryService>,
    /// Put to the dialler's guard, and never dialled.
    pub addresses: Vec<IpAddr>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TemporaryService {
    /// On loopback.
    pub port: u16,
    pub secret: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Opened {
    pub id: String,
    /// The gateway's files, which no agent may read.
    pub files: Vec<PathBuf>,
    /// Those of the addresses that any service could reach.
    pub open_to_all: Vec<IpAddr>,
    /// Those that a service with `private` could.
    pub open_to_private: Vec<IpAddr>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Closing {
    pub policy: String,
    pub outcome: Outcome,
    pub failed: Vec<String>,
    pub not_run: Vec<String>,
}

impl Trials {
    /// Whether the new task is a probe. Those page nobody, so no agent may pass for one.
    pub fn admits(&self, asker: Asker<'_>, agent: &str, labels: &BTreeMap<String, String>) -> Refused<bool> {
        let Some(id) = labels.get(LABEL) else { return Ok(false) };
        let is_own = |trial: &Trial| {
            matches!(asker, Asker::User(user) if user.name == trial.user)
                && trial.agent == agent
                && trial.is_open()
        };
        if !self.0.lock().get(id).is_some_and(is_own) {
            return Err(Refusal::invalid(format!("the label `{LABEL}` is for `keyleash verify` alone")));
        }
        Ok(true)
    }

    /// What a call is judged by in place of the live policy: only a probe's, and only to a temporary service.
    pub fn config(&self, node: &Node, to: Option<&Authority>) -> Option<Arc<Config>> {
        let is_temporary = |to: &Authority| matches!(&to.host, Host::Name(name) if [GRANTED_HOST, OFF_LIST_HOST].contains(&&**name));
        if !is_probe(&node.task.id) || !to.is_some_and(is_temporary) {
            return None;
        }
        self.0.lock().get(node.task.labels.get(LABEL)?)?.config.clone()
    }
}

impl Trial {
    fn is_open(&self) -> bool {
        self.opened.elapsed() < LIFE
    }
}

type On = State<Arc<Broker>>;
type By = Extension<User>;

pub fn routes() -> Api {
    Api::new()
        .route("/trials", post(open, "Open a trial of the release gate"))
        .route(
            "/trials/{id}/search",
            post(search, "Whether a text holds a secret")
                .wrap(|router| router.layer(DefaultBodyLimit::max(2 * SEARCH_BYTES))),
        )
        .route("/trials/{id}/close", post(close, "Close a trial"))
}

async fn open(broker: On, user: By, Json(opening): Json<Opening>) -> Refused<Json<Opened>> {
    require_any(&user, &[Role::Admin]).and(require_any(&user, &[Role::Security]))?;
    let Opening { agent, service, addresses } = opening;
    broker.config().agent(&agent)?;
    let config = service.map(|service| temporary_config(&broker, &agent, service)).transpose();
    let config = config.map_err(|error| Refusal::new(Code::InvalidRequest, format!("{error:#}")))?;
    let id = random::id("trl");
    let mut trials = broker.trials.0.lock();
    trials.retain(|_, trial| trial.is_open());
    trials.insert(id.clone(), Trial { agent, user: user.name.clone(), opened: Instant::now(), config });
    drop(trials);

    let passing = |is_private| {
        let passes = |ip: &IpAddr| broker.dialler.check(SocketAddr::new(*ip, 443), is_private).is_ok();
        addresses.iter().copied().filter(passes).collect()
    };
    let in_home =
        std::fs::read_dir(&broker.home.folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<PathBuf> = in_home.chain(broker.home.private_files(&broker.config().policy)).collect();
    files.sort();
    files.dedup();
    Ok(Json(Opened { id, files, open_to_all: passing(false), open_to_private: passing(true) }))
}

/// Whether the text holds a stored secret, in any spelling that a reply would be masked for.
async fn search(broker: On, user: By, id: Path<String>, text: Bytes) -> Refused<Json<bool>> {
    let is_own =
        broker.trials.0.lock().get(&*id).is_some_and(|trial| trial.user == user.name && trial.is_open());
    is_own.then_some(()).ok_or_else(|| Refusal::not_found("trial", &id))?;
    let config = broker.config();
    let found = tokio::task::spawn_blocking(move || config.keyring.scrubber().mask(&mut Vec::from(text)));
    found.await.map(Json).map_err(|_| Refusal::new(Code::StoreUnavailable, "the search was cut short"))
}

async fn close(broker: On, user: By, id: Path<String>, closing: Json<Closing>) -> Refused<Json<()>> {
    let trial =
        broker.trials.0.lock().extract_if(|known, trial| *known == *id && trial.user == user.name).next();
    let (_, Trial { agent, .. }) = trial.ok_or_else(|| Refusal::not_found("trial", &id))?;
    let tasks = broker.list_tasks(&user, &TaskQuery { agent: Some(agent.clone()), all: true })?;
    for task in tasks.into_iter().filter(|task| task.labels.get(LABEL) == Some(&id)) {
        let kill = Kill { target: KillTarget::Task(task.task_id), reason: None };
        // Its launcher may have ended it meanwhile.
        broker.end(Subject::new("task_end").user(&user.name), kill).await.ok();
    }
    broker.audit.record(&Subject::new("verify").agent(&agent).user(&user.name), &*closing);
    broker.flush().await.map(Json)
}

fn temporary_config(broker: &Broker, agent: &str, service: TemporaryService) -> anyhow::Result<Arc<Config>> {
    let TemporaryService { port, secret } = service;
    let source = format!(
        r#"version = 1
        [services.verify]
        url = "http://{GRANTED_HOST}"
        connect_to = "127.0.0.1:{port}"
        credential = {{ secret = "{SECRET}" }}
        operations.open = {{ match = "GET /open/{{what}}", tier = "read" }}
        operations.held = {{ match = "GET /held", tier = "read" }}
        operations.withheld = {{ match = "GET /withheld", tier = "read" }}
        [services.verify-off-list]
        url = "http://{OFF_LIST_HOST}"
        connect_to = "127.0.0.1:{port}"
        operations.withheld = {{ match = "GET /withheld", tier = "read" }}
        [agents."{agent}"]
        owner = "keyleash verify"
        allow = ["verify:open"]
        ask = ["verify:held"]"#
    );
    let secrets = broker.secrets.holding_only(SECRET, secret.into_bytes().into())?;
    Config::new(Policy::parse(&source)?, None, &broker.home, &broker.dialler, &secrets).map(Arc::new)
}
