//! Resolves a name, classifies the answer, and connects to that very address.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use keyleash_policy::{Authority, Host};
use tokio::time::timeout;

use super::address::{AddressClass, classify, destination};
use super::error::UpstreamError;
use super::network::{Io, Network, SystemNetwork};
use super::parent::{self, Parent};

/// How long an address has to itself before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);
const LOOK_UP_BEHIND_PROXY: Duration = Duration::from_secs(2);

pub struct Dialler {
    own_listeners: Vec<SocketAddr>,
    network: Arc<dyn Network>,
    parent: Option<Parent>,
}

impl Dialler {
    pub fn new(own_listeners: Vec<SocketAddr>) -> Arc<Self> {
        Self::with_network(own_listeners, Arc::new(SystemNetwork))
    }

    pub fn with_network(own_listeners: Vec<SocketAddr>, network: Arc<dyn Network>) -> Arc<Self> {
        Self::with_parent(None, own_listeners, network)
    }

    pub fn behind(parent: Option<Parent>, own_listeners: Vec<SocketAddr>) -> Arc<Self> {
        Self::with_parent(parent, own_listeners, Arc::new(SystemNetwork))
    }

    pub fn with_parent(
        parent: Option<Parent>,
        own_listeners: Vec<SocketAddr>,
        network: Arc<dyn Network>,
    ) -> Arc<Self> {
        Arc::new(Self { own_listeners, network, parent })
    }

    /// Connects to the target, through the parent proxy if there is one. The caller sets the time limit.
    pub async fn dial(&self, target: &Authority, allow_internal: bool) -> Result<Box<dyn Io>, UpstreamError> {
        let Some(parent) = self.parent.as_ref().filter(|parent| !parent.settings.is_direct(&target.host))
        else {
            return self.dial_directly(target, allow_internal).await;
        };
        // The proxy picks the address, so none may be forbidden. Often only the proxy can resolve the name.
        let known = timeout(LOOK_UP_BEHIND_PROXY, self.resolve(target)).await.into_iter().flatten().flatten();
        for ip in known {
            let address = SocketAddr::new(ip.to_canonical(), target.port);
            self.check(address, allow_internal).map_err(UpstreamError::AddressNotAllowed)?;
        }
        let proxy = self.dial_directly(&parent.settings.address, true).await;
        parent.tunnel(proxy.map_err(|error| parent::unreachable(&format!("failed: {error}")))?, target).await
    }

    /// Connects to the first of the target's permitted addresses that answers.
    async fn dial_directly(
        &self,
        target: &Authority,
        allow_internal: bool,
    ) -> Result<Box<dyn Io>, UpstreamError> {
        let mut failure = UpstreamError::Unreachable("its name has no address".into());
        let mut permitted = Vec::new();
        for ip in self.resolve(target).await? {
            let address = SocketAddr::new(ip.to_canonical(), target.port);
            match self.check(address, allow_internal) {
                Ok(()) => permitted.push(address),
                Err(class) => failure = UpstreamError::AddressNotAllowed(class),
            }
        }
        let mut waiting = permitted.into_iter();
        let mut attempts = FuturesUnordered::new();
        loop {
            attempts.extend(waiting.next().map(|address| self.network.connect(address)));
            match timeout(HEAD_START, attempts.next()).await {
                Ok(Some(Ok(stream))) => return Ok(stream),
                Ok(Some(Err(error))) => failure = UpstreamError::from_cause(&error),
                Ok(None) => return Err(failure),
                Err(_) => {}
            }
        }
    }

    /// The guard alone: why `address` would not be dialled.
    pub fn check(&self, address: SocketAddr, allow_internal: bool) -> Result<(), AddressClass> {
        if self.own_listeners.iter().any(|listener| self.reaches(address, *listener)) {
            return Err(AddressClass::OwnListener);
        }
        match classify(address.ip()) {
            AddressClass::Public => Ok(()),
            class if allow_internal && class.is_internal() => Ok(()),
            class => Err(class),
        }
    }

    fn reaches(&self, address: SocketAddr, listener: SocketAddr) -> bool {
        let is_listened_on = |ip: IpAddr| match listener.ip().to_canonical() {
            any if any.is_unspecified() => ip.is_loopback() || self.network.is_local(ip),
            one => ip == one,
        };
        address.port() == listener.port()
            && [address.ip(), destination(address.ip())]
                .into_iter()
                .any(|ip| ip.is_unspecified() || is_listened_on(ip))
    }

    async fn resolve(&self, target: &Authority) -> Result<Vec<IpAddr>, UpstreamError> {
        let addresses = match &target.host {
            Host::Ip(ip) => Ok(vec![*ip]),
            Host::Name(name) => self.network.resolve(name).await,
        };
        addresses.map_err(|error| UpstreamError::Unreachable(format!("its name does not resolve ({error})")))
    }
}
