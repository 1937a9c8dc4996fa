//! Each service's credential under one policy, made when it is first needed and kept while it is good.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::AUTHORIZATION;
use keyleash_policy::settings::OauthUser;
use keyleash_policy::{Credential, Policy, Service};
use keyleash_sdk::{FinishConnect, StartConnect};

use super::github::{self, Mint, TaskLeases};
use super::key::Key;
use super::lease::{Lease, Leased};
use super::remote::Remote;
use super::secrets::Value;
use super::sources::{Place, Sources};
use super::{Secret, Secrets, aws, clear_slot, oauth, unavailable};
use crate::gateway::{Outgoing, Permit};
use crate::home::Home;
use crate::outbound::{Dialler, Upstream};
use crate::refusal::{Refusal, Refused};
use crate::scrub::Scrubber;
use crate::tokens::Node;

pub struct Keyring {
    sources: Arc<Sources>,
    /// By service.
    holders: Vec<Arc<Holder>>,
}

struct Holder {
    policy: Arc<Policy>,
    service: Arc<Service>,
    sources: Arc<Sources>,
    upstream: Upstream,
    /// Where its tokens come from, if it has any.
    issuer: Remote,
    key: Arc<Lease<Key>>,
    task_keys: TaskLeases,
    with_certificate: Arc<Lease<Upstream>>,
}

/// What the rest of a call needs, once its credential is on it.
pub struct Attached {
    scrubber: Arc<Scrubber>,
    key: Option<Arc<Leased<Key>>>,
    with_certificate: Option<Arc<Leased<Upstream>>>,
}

impl Keyring {
    /// `upstreams` are the services' clients, in their order.
    pub fn new<'a>(
        policy: &Arc<Policy>,
        upstreams: impl Iterator<Item = &'a Upstream>,
        secrets: &Arc<Secrets>,
        home: &Home,
        dialler: &Arc<Dialler>,
    ) -> anyhow::Result<Self> {
        let sources = Sources::new(policy, secrets, home, dialler)?;
        let holder = |(service, upstream): (&Arc<Service>, &Upstream)| {
            Ok(Arc::new(Holder {
                policy: policy.clone(),
                service: service.clone(),
                sources: sources.clone(),
                upstream: upstream.clone(),
                issuer: issuer(service, upstream, home, dialler)?,
                key: Lease::new(),
                task_keys: TaskLeases::default(),
                with_certificate: Lease::new(),
            }))
        };
        let holders = policy.services().iter().zip(upstreams).map(holder).collect::<anyhow::Result<_>>()?;
        Ok(Self { sources, holders })
    }

    /// Finds what would make [`Keyring::new`] fail.
    pub fn check_files(policy: &Policy, home: &Home, dialler: &Arc<Dialler>) -> anyhow::Result<()> {
        let mut endpoints =
            policy.services().iter().filter_map(|service| service.credential.as_ref()?.token_url());
        endpoints.try_for_each(|endpoint| Remote::at("", endpoint, home, dialler).map(drop))?;
        policy
            .secret_sources()
            .values()
            .try_for_each(|source| Place::new(&source.place, home, dialler).map(drop))
    }

    /// For text that goes to people or on record.
    pub fn scrubber(&self) -> Arc<Scrubber> {
        self.sources.secrets.masks.scrubber()
    }

    /// For one of Keyleash's own calls, and nothing else.
    pub(crate) async fn reveal(&self, name: &str) -> Refused<Secret> {
        Ok(Secret::clone(&self.sources.value(name).await?.bytes))
    }

    /// Whether the body must be read before the request can be signed.
    pub fn needs_body(service: &Service, request: &Outgoing) -> bool {
        matches!(&service.credential, Some(Credential::Aws(settings)) if aws::needs_body(settings, request))
    }

    /// Gets the credential ready, so that no budget or approval is spent on a call that could not be sent.
    pub async fn prepare(&self, service: &Service, node: &Arc<Node>, request: &Outgoing) -> Refused<()> {
        if let Some(Credential::Aws(_)) = service.credential {
            aws::check(request)?;
        }
        let holder = self.holder(service)?;
        holder.key(node).await?;
        holder.with_certificate().await.map(drop)
    }

    /// None for a service that has no credential. `body` is the body as sent, if it has been read.
    pub async fn attach(
        &self,
        permit: &Permit,
        request: &mut Outgoing,
        body: Option<&[u8]>,
    ) -> Refused<Option<Attached>> {
        let service = permit.service();
        if !service.has_credential() {
            return Ok(None);
        }
        let holder = self.holder(service)?;
        let (key, with_certificate) = (holder.key(permit.node()).await?, holder.with_certificate().await?);
        let mut scrubber = self.scrubber();
        if let (Some(credential), Some(key)) = (&service.credential, &key) {
            // The signer reads the region from the client's own signature.
            let clients_own = matches!(credential, Credential::Aws(_))
                .then(|| request.headers.remove(AUTHORIZATION))
                .flatten();
            clear_slot(credential, &mut request.headers, &mut request.query);
            request.headers.extend(clients_own.map(|value| (AUTHORIZATION, value)));
            if let Some(more) = key.put_on(request, body, permit.git_user())? {
                scrubber = scrubber.and(&more).into();
            }
        }
        Ok(Some(Attached { scrubber, key, with_certificate }))
    }

    /// Where a person gives consent.
    pub fn authorize_url(&self, service: &Service, start: &StartConnect) -> Refused<String> {
        oauth::authorize_url(grant_settings(service)?, start)
    }

    /// Returns the name of the service's refresh token, and its value.
    pub(crate) async fn exchange_code<'a>(
        &self,
        service: &'a Service,
        finish: &FinishConnect,
    ) -> Refused<(&'a str, Secret)> {
        let settings = grant_settings(service)?;
        Ok((
            &settings.secret,
            oauth::exchange_code(settings, &self.holder(service)?.issuer, &self.sources, finish).await?,
        ))
    }

    /// The stored secrets that services need and that are not set.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let names = self.holders.iter().flat_map(|holder| {
            holder.service.secrets().filter(|name| !holder.policy.secret_sources().contains_key(*name))
        });
        names.filter_map(|name| self.sources.secrets.value(name).err()).map(|refusal| refusal.to_string())
    }

    fn holder(&self, service: &Service) -> Refused<&Arc<Holder>> {
        self.holders.get(service.index).ok_or_else(|| Refusal::not_found("service", &service.name))
    }
}

impl Holder {
    async fn key(self: &Arc<Self>, node: &Arc<Node>) -> Refused<Option<Arc<Leased<Key>>>> {
        let Some(credential) = &self.service.credential else { return Ok(None) };
        let key = async {
            let secret = self.sources.value(credential.secret()).await?;
            let mut version = secret.version;
            if let Credential::OauthUser(OauthUser { client_secret: Some(name), .. }) = credential {
                version = version.max(self.sources.value(name).await?.version);
            }
            let own = matches!(credential, Credential::GithubApp(_)).then(|| self.task_keys.of(&node.task));
            let make = || Box::pin(self.clone().make_key(credential.clone(), secret, node.clone()));
            own.as_ref().unwrap_or(&self.key).get(version, make).await
        };
        key.await.map(Some).map_err(|refusal| match credential {
            Credential::OauthUser(_) => refusal.next_step(format!(
                "the gateway's operator may need to run `keyleash connect {}`",
                self.service.name
            )),
            _ => refusal,
        })
    }

    async fn make_key(
        self: Arc<Self>,
        credential: Credential,
        secret: Value,
        node: Arc<Node>,
    ) -> Refused<Arc<Leased<Key>>> {
        let Self { policy, service, sources, issuer, .. } = &*self;
        let (secret, secrets) = (secret.bytes.as_slice(), &*sources.secrets);
        let lasting = |key| Leased::kept_for(key, Duration::MAX);
        match &credential {
            Credential::Bearer { .. } => Key::header(AUTHORIZATION, "Bearer ", secret).map(lasting),
            Credential::Header { name, .. } => Key::header(
                name.parse().map_err(|_| unavailable("the header's name is not valid"))?,
                "",
                secret,
            )
            .map(lasting),
            Credential::Basic { user, .. } => Key::basic(user, secret).map(lasting),
            Credential::Query { name, .. } => Ok(lasting(Key::query(name, secret))),
            Credential::Aws(settings) => aws::key(settings, secret, &secrets.masks),
            Credential::OauthClient(settings) => oauth::client_token(settings, secret, issuer, secrets).await,
            Credential::OauthUser(settings) => oauth::refresh(settings, issuer, sources).await,
            Credential::Google(settings) => oauth::google_token(settings, secret, issuer, secrets).await,
            Credential::GithubApp(app) => {
                Mint { app, api: issuer, policy, service, node: &node }.run(secret, secrets).await
            }
        }
    }

    async fn with_certificate(&self) -> Refused<Option<Arc<Leased<Upstream>>>> {
        let Some(name) = &self.service.client_certificate else { return Ok(None) };
        let pem = self.sources.value(name).await?;
        let make = || {
            let client = self
                .upstream
                .with_identity(&pem.bytes)
                .map_err(|error| unavailable(format!("the secret `{name}`: {error}")));
            std::future::ready(client.map(|client| Leased::kept_for(client, Duration::MAX)))
        };
        self.with_certificate.get(pem.version, make).await.map(Some)
    }
}

impl Attached {
    /// The client that presents the service's certificate, if it has one.
    pub fn upstream(&self) -> Option<&Upstream> {
        self.with_certificate.as_ref().map(|client| &***client)
    }

    /// Returns what the reply must pass through. After a 401, later calls get a new token.
    pub fn answered(&self, status: StatusCode) -> Arc<Scrubber> {
        if let Some(key) = self.key.as_ref().filter(|_| status == StatusCode::UNAUTHORIZED) {
            key.doubt();
        }
        self.scrubber.clone()
    }
}

/// A token endpoint on one of the service's own hosts is reached as the service is, unless it says otherwise.
fn issuer(
    service: &Service,
    upstream: &Upstream,
    home: &Home,
    dialler: &Arc<Dialler>,
) -> anyhow::Result<Remote> {
    let Some(endpoint) = service.credential.as_ref().and_then(Credential::token_url) else {
        return Ok(github::api(service, upstream));
    };
    let mut remote = Remote::at("the token endpoint", endpoint, home, dialler)?;
    if service.origins.contains(&endpoint.origin) && *remote.client.route() == Default::default() {
        remote.client = upstream.clone();
    }
    Ok(remote)
}

fn grant_settings(service: &Service) -> Refused<&OauthUser> {
    match &service.credential {
        Some(Credential::OauthUser(settings)) => Ok(settings),
        _ => Err(Refusal::invalid(format!(
            "the credential of `{}` is not of the type `oauth_user`",
            service.name
        ))),
    }
}
