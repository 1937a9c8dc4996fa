//! Telling people and programs about approvals. A channel only ever reports on an approval, so its
//! failure can neither lose nor grant one.

mod alert;
mod ledger;
mod link;
mod ntfy;
mod outbox;
mod queue;
mod slack;
mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keyleash_policy::Channel;
use keyleash_sdk::{Alert, Approval, ApprovalQuery, ChannelStatus, ChannelTest, Role, TestChannels, User};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use self::ledger::Ledger;
pub use self::link::Link;
use self::outbox::Outbox;
use crate::broker::Broker;
use crate::identities::require_any;
use crate::refusal::{Refusal, Refused};
use crate::store::Store;

const TIDY_EVERY: Duration = Duration::from_secs(3600);

pub struct Notifier {
    ledger: Ledger,
    open: Mutex<BTreeMap<String, Open>>,
    reloaded: Notify,
}

/// A channel at work. Its tasks end when it is dropped.
struct Open {
    settings: Channel,
    outbox: Arc<Outbox>,
    _sender: JoinSet<()>,
    listener: JoinSet<()>,
}

/// What a channel can carry.
#[derive(Clone)]
enum Message {
    Approval(Box<Approval>),
    Alert(Arc<Alert>),
    /// Something to know, with nothing to decide. `kind` is a webhook's event type.
    Notice {
        kind: &'static str,
        text: String,
    },
}

impl Notifier {
    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Ok(Self { ledger: Ledger::load(store)?, open: Mutex::default(), reloaded: Notify::new() })
    }

    pub fn policy_changed(&self) {
        self.reloaded.notify_one();
    }

    /// Over the channels that are named, or else over all.
    pub fn alert(&self, alert: &Alert, names: Option<&[String]>) {
        let alert = Arc::new(alert.clone());
        for (_, open) in
            self.open.lock().iter().filter(|(name, _)| names.is_none_or(|names| names.contains(name)))
        {
            open.outbox.alert(&alert);
        }
    }

    pub fn statuses(&self) -> Vec<ChannelStatus> {
        let status = |open: &Open| ChannelStatus {
            name: open.settings.name.clone(),
            kind: open.settings.kind.name().to_owned(),
            ..open.outbox.status()
        };
        self.open.lock().values().map(status).collect()
    }
}

/// Opens the channels, and feeds them for as long as the gateway serves.
pub fn start(broker: &Arc<Broker>) {
    let (broker, mut events) = (broker.clone(), broker.approvals.subscribe());
    catch_up(&broker);
    tokio::spawn(async move {
        let mut tidy = tokio::time::interval(TIDY_EVERY);
        loop {
            tokio::select! {
                biased;
                () = broker.notifier.reloaded.notified() => catch_up(&broker),
                event = events.recv() => match event {
                    Ok(approval) => offer(&broker, &approval, Freshness::JustHappened),
                    Err(_lagged) => {
                        events = events.resubscribe();
                        catch_up(&broker);
                    }
                },
                _ = tidy.tick() => broker.notifier.ledger.retain(|id| broker.approvals.get(id).is_ok()),
            }
        }
    });
}

/// Sends a test message over each channel, once, and says how it went.
pub async fn test(broker: &Broker, user: &User, which: &TestChannels) -> Refused<Vec<ChannelTest>> {
    require_any(user, &[Role::Admin])?;
    let config = broker.config();
    let links: Vec<&Link> = match &which.name {
        Some(name) => vec![config.channel(name).ok_or_else(|| Refusal::not_found("channel", name))?],
        None => config.channels.iter().collect(),
    };
    let text = format!("{} is testing this channel. There is nothing to decide.", user.name);
    let message = Message::Notice { kind: "test", text };
    let try_one = async |link: &Link| {
        let sent = tokio::try_join!(link.send(broker, &message, None), slack::check_buttons(broker, link));
        ChannelTest {
            name: link.settings.name.clone(),
            kind: link.settings.kind.name().to_owned(),
            error: sent.err().map(|failure| failure.cause),
        }
    };
    Ok(join_all(links.into_iter().map(try_one)).await)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Freshness {
    JustHappened,
    /// A channel that never heard of a finished approval is spared its history.
    Stored,
}

/// Brings the channels in line with the policy, and with whatever they have missed.
fn catch_up(broker: &Arc<Broker>) {
    open_channels(broker);
    for approval in broker.approvals.list(&ApprovalQuery { all: true }) {
        offer(broker, &approval, Freshness::Stored);
    }
}

fn open_channels(broker: &Arc<Broker>) {
    let config = broker.config();
    let mut channels = broker.notifier.open.lock();
    channels.retain(|name, _| config.channel(name).is_some());
    for Link { settings, .. } in config.channels.iter() {
        if channels.get(&settings.name).is_some_and(|open| open.settings == *settings) {
            continue;
        }
        let open = channels.entry(settings.name.clone()).or_insert_with(|| {
            let outbox = Arc::new(Outbox::new(&settings.name));
            let mut sender = JoinSet::new();
            sender.spawn(outbox.clone().keep_sending(broker.clone()));
            Open { settings: settings.clone(), outbox, _sender: sender, listener: JoinSet::new() }
        });
        open.settings = settings.clone();
        open.listener = JoinSet::new();
        open.listener.spawn(slack::listen(broker.clone(), open.outbox.clone()));
    }
}

fn offer(broker: &Broker, approval: &Approval, freshness: Freshness) {
    // Every node sees every approval; one of them speaks.
    if !broker.store.is_leader() {
        return;
    }
    let Notifier { ledger, open, .. } = &broker.notifier;
    for (name, open) in open.lock().iter() {
        let is_wanted = approval.notify.as_ref().is_none_or(|names| names.contains(name));
        let told = ledger.get(name, &approval.id);
        if is_wanted && (freshness == Freshness::JustHappened || approval.state.is_open() || told.is_some()) {
            open.outbox.offer(&open.settings.kind, approval, told.map(|told| told.revision));
        }
    }
}

fn card_url(broker: &Broker, approval: &Approval) -> String {
    format!("{}/approvals/{}", broker.endpoints.console_url, approval.id)
}

/// Made of names from the policy alone, so it is safe wherever it is shown.
fn headline(Approval { agent, service, operation, .. }: &Approval) -> String {
    format!("{agent} asks for {service}:{operation}")
}
