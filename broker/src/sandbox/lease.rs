//! A token that is kept fresh for as long as its holder wants it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use keyleash_sdk::{
    Code, ConsoleClient, Error, GatewayClient, Identity, SelfInfo, StartTask, TokenOptions, TokenReply,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::relay::GatewayAddress;

/// Short, because timers stand still while a laptop sleeps and a token's expiry does not.
const WATCH: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(250);

/// Who mints the token and renews it.
pub enum Issuer {
    User { console: Box<ConsoleClient>, agent: String },
    Agent(Identity),
    Parent(Arc<Lease>),
}

pub struct Lease {
    pub address: GatewayAddress,
    pub gateway: GatewayClient,
    /// As it was at the start.
    pub info: SelfInfo,
    issuer: Issuer,
    options: TokenOptions,
    has_delegated: AtomicBool,
    current: watch::Sender<TokenReply>,
}

impl Lease {
    pub async fn start(
        address: GatewayAddress,
        issuer: Issuer,
        options: TokenOptions,
    ) -> Result<Self, Error> {
        let gateway = address.client()?;
        let first = match &issuer {
            Issuer::User { console, agent } => {
                console.start_task(&StartTask { agent: agent.clone(), options: options.clone() }).await?
            }
            Issuer::Agent(key) => gateway.start_task(key, &options).await?,
            Issuer::Parent(parent) => {
                parent.has_delegated.store(true, Ordering::Relaxed);
                gateway.delegate(&parent.token(), None, &options).await?
            }
        };
        let info = gateway.whoami(&first.access_token).await?;
        Ok(Self {
            address,
            gateway,
            info,
            issuer,
            options,
            has_delegated: false.into(),
            current: watch::Sender::new(first),
        })
    }

    pub fn token(&self) -> String {
        self.current.borrow().access_token.clone()
    }

    /// How its holder is confined, as the audit log has it.
    pub fn sandbox_word(&self) -> Option<String> {
        self.options.sandbox.clone()
    }

    pub fn has_delegated(&self) -> bool {
        self.has_delegated.load(Ordering::Relaxed)
    }

    pub fn renewals(&self) -> watch::Receiver<TokenReply> {
        self.current.subscribe()
    }

    /// Renews the token until it is killed or the deadline passes, and then says which.
    pub async fn keep(&self) -> String {
        let left =
            Duration::try_from(Timestamp::now().duration_until(self.info.deadline)).unwrap_or_default();
        let refused = async {
            loop {
                if let Err(refusal) = self.watch_then_renew().await {
                    return refusal;
                }
            }
        };
        match tokio::time::timeout(left, refused).await {
            Ok(refusal) if Timestamp::now() < self.info.deadline => refusal.to_string(),
            _ => "the task has reached its deadline".to_owned(),
        }
    }

    /// Ends the token and all below it; for a root, the task.
    pub async fn end(&self) -> Result<(), Error> {
        self.gateway.revoke(&self.token()).await
    }

    async fn watch_then_renew(&self) -> Result<(), Error> {
        let life = Duration::from_secs(self.current.borrow().expires_in);
        let renew_at = Instant::now() + RETRY.max(life / 3);
        while let Ok(watched) = timeout_at(renew_at, self.gateway.watch(&self.token(), WATCH)).await {
            match watched {
                Ok(_) => {}
                Err(error) if error.code() == Some(Code::TokenExpired) => break,
                Err(error) => pause_or_give_up(error).await?,
            }
        }
        loop {
            match self.renew().await {
                Ok(renewed) => {
                    self.current.send_replace(renewed);
                    return Ok(());
                }
                Err(error) => pause_or_give_up(error).await?,
            }
        }
    }

    async fn renew(&self) -> Result<TokenReply, Error> {
        let SelfInfo { task_id, token_id, .. } = &self.info;
        match &self.issuer {
            Issuer::User { console, .. } => console.renew_task(task_id, self.options.ttl).await,
            Issuer::Agent(key) => self.gateway.renew_task(key, task_id, self.options.ttl).await,
            Issuer::Parent(parent) => {
                self.gateway.renew_child(&parent.token(), token_id, self.options.ttl).await
            }
        }
    }
}

/// A gateway that is away or busy may come back, and a parent's lapsed token is about to be renewed.
async fn pause_or_give_up(error: Error) -> Result<(), Error> {
    match error.code() {
        None | Some(Code::StoreUnavailable | Code::RateLimited | Code::TokenExpired) => {
            sleep(RETRY).await;
            Ok(())
        }
        Some(_) => Err(error),
    }
}
