//! A running gateway: its two listeners, from start to a graceful stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use axum::Router;
use keyleash_policy::Policy;
use serde_json::json;

use crate::audit::Subject;
use crate::broker::{Broker, Endpoints, read_policy};
use crate::home::{Home, HomeLock, Running, write_private};
use crate::listen::{self, Listener};
use crate::store::cluster::Following;
use crate::store::{Place, Reach};
use crate::{console, containment, control, evidence, gateway, notify};

const GRACE: Duration = Duration::from_secs(10);
/// Work that is cut is dropped at its next turn on the runtime.
const CUT_TIME: Duration = Duration::from_millis(200);
/// A command that has the home open is done with it well within this.
pub const LOCK_PATIENCE: Duration = Duration::from_secs(15);
pub const LOCK_POLL: Duration = Duration::from_millis(10);

pub struct Server {
    pub broker: Arc<Broker>,
    pub running: Running,
    /// How long calls under way may take to finish once a stop has begun.
    pub grace: Duration,
    following: Option<Following>,
}

impl Server {
    pub async fn start(home: Home) -> anyhow::Result<Self> {
        let policy = read_policy(&home)?;
        let lock = lock(&home).await?;
        let settings = policy.server();
        let tls = settings
            .tls
            .as_ref()
            .map(|tls| listen::tls_from_files(&home.beside_policy(&tls.cert), &home.beside_policy(&tls.key)));
        let tls = tls.transpose()?;
        let (gateway, console) =
            (Listener::bind(settings.gateway, tls.clone())?, Listener::bind(settings.console, tls.clone())?);
        let console_url =
            settings.console_url.as_ref().map(|url| url.to_string().trim_end_matches('/').to_owned());
        let running = Running {
            pid: std::process::id(),
            gateway: gateway.url(),
            console: console.url(),
            files: home.private_files(&policy),
            certificate_name: tls
                .and(console_url.as_ref())
                .and_then(|url| Some(url::Url::parse(url).ok()?.domain()?.to_owned())),
        };
        let endpoints = Endpoints {
            gateway_url: running.gateway.clone(),
            // A passkey needs a name, not an address.
            console_url: console_url
                .unwrap_or_else(|| running.console.replace("//127.0.0.1:", "//localhost:")),
            addresses: vec![gateway.address, console.address],
            store: Place::of(&policy, &home)?,
            is_for_one_command: false,
        };

        let broker = Broker::open(home, lock, policy, endpoints).await?;
        let details =
            json!({ "policy": broker.config().policy.digest(), "version": env!("CARGO_PKG_VERSION") });
        broker.audit.record(&Subject::new("start"), &details);
        broker.accounts.keep_passkeys_on_record(&broker.audit);
        broker.audit.flush().durable().await?;
        let following = broker.follow_cluster().await?;
        tokio::spawn(broker.clone().keep_sweeping());
        tokio::spawn(evidence::keep(broker.clone()));
        notify::start(&broker);
        containment::start(&broker);
        tokio::spawn(gateway::serve(broker.clone(), gateway));
        tokio::spawn(console::follow_verdicts(broker.clone()));
        serve_console(&broker, control::router(&broker).merge(console::pages(&broker)?), console);
        write_private(&broker.home.running_file(), &serde_json::to_vec(&running)?)?;
        Ok(Self { broker, running, grace: GRACE, following })
    }

    /// Takes no new calls, lets those under way finish until `hurry` or for a while, and saves what is left.
    pub async fn stop(self, hurry: impl Future) -> anyhow::Result<()> {
        let Broker { shutdown, home, audit, tokens, store, .. } = &*self.broker;
        std::fs::remove_file(home.running_file()).ok();
        shutdown.begun.cancel();
        shutdown.connections.close();
        let work =
            async { tokio::join!(shutdown.connections.wait(), self.broker.secrets.finish_rotations()) };
        let finished = tokio::select! {
            finished = tokio::time::timeout(self.grace, work) => finished.is_ok(),
            _ = hurry => false,
        };
        // A call still under way could yet spend from a reserved block.
        if finished {
            // What cannot be given back stays spent.
            tokens.settle_budgets().await.ok();
        } else if self.following.is_some() {
            // Once this node has left, no kill waits for its streams.
            tokens.tree().cut_all();
            tokio::time::timeout(CUT_TIME, shutdown.connections.wait()).await.ok();
        }
        audit.record(&Subject::new("stop"), &());
        let (stored, recorded) = tokio::join!(store.flush().on_disk(), audit.flush().durable());
        if matches!(stored, Ok(Reach::ThisNode)) {
            tracing::warn!(
                "Redis is away; the other nodes get this one's last changes when it is started again"
            );
        }
        audit.share().await;
        if let Some(following) = self.following {
            following.leave().await;
        }
        evidence::ship_last(&self.broker).await;
        Ok(stored.and(recorded)?)
    }
}

/// Opens a home that no gateway serves, for the length of one command. Returns its control API's URL.
pub async fn open_for_command(
    home: Home,
    lock: HomeLock,
    policy: Policy,
) -> anyhow::Result<(Arc<Broker>, String)> {
    let console = Listener::bind(([127, 0, 0, 1], 0).into(), None)?;
    let (url, settings) = (console.url(), policy.server());
    let scheme = if settings.tls.is_some() { "https" } else { "http" };
    let endpoints = Endpoints {
        gateway_url: format!("{scheme}://{}", settings.gateway),
        console_url: match &settings.console_url {
            Some(url) => url.to_string().trim_end_matches('/').to_owned(),
            None => format!("{scheme}://localhost:{}", settings.console.port()),
        },
        addresses: vec![console.address],
        store: if home.is_complete() { Place::of(&policy, &home)? } else { Place::Embedded },
        is_for_one_command: true,
    };
    let broker = Broker::open(home, lock, policy, endpoints).await?;
    broker.visit_cluster();
    serve_console(&broker, control::router(&broker), console);
    Ok((broker, url))
}

fn serve_console(broker: &Arc<Broker>, router: Router, listener: Listener) {
    tokio::spawn(
        listener.serve(broker.shutdown.clone(), move |seat, request| {
            listen::route(router.clone(), seat, request)
        }),
    );
}

pub async fn lock(home: &Home) -> anyhow::Result<HomeLock> {
    let started = Instant::now();
    loop {
        if let Some(lock) = home.try_lock()? {
            return Ok(lock);
        }
        if let Some(running) = home.running() {
            bail!("a gateway already serves {} (pid {})", home.folder.display(), running.pid);
        }
        if started.elapsed() > LOCK_PATIENCE {
            bail!("another keyleash command has {} open", home.folder.display());
        }
        tokio::time::sleep(LOCK_POLL).await;
    }
}
