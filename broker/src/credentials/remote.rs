//! A provider that Keyleash calls for itself: a token endpoint, Vault, or GitHub's API.

use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use http::{Request, Response, request};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use keyleash_policy::settings::Endpoint;
use serde::Serialize;

use super::unavailable;
use crate::home::Home;
use crate::outbound::{Dialler, Route, Upstream};
use crate::refusal::Refused;

#[derive(Clone)]
pub(crate) struct Remote {
    /// How messages name it.
    pub(super) name: &'static str,
    pub(super) url: String,
    pub(crate) client: Upstream,
}

impl Remote {
    pub(crate) fn at(
        name: &'static str,
        endpoint: &Endpoint,
        home: &Home,
        dialler: &Arc<Dialler>,
    ) -> anyhow::Result<Self> {
        let connect = || {
            let extra_ca_pem =
                endpoint.ca_file.as_ref().map(|file| std::fs::read(home.beside_policy(file))).transpose()?;
            let route =
                Route { connect_to: endpoint.connect_to.clone(), private: endpoint.private, extra_ca_pem };
            anyhow::Ok(Upstream::new(dialler.clone(), route)?)
        };
        let client = connect().with_context(|| format!("the ca_file of {endpoint}"))?;
        Ok(Self { name, url: endpoint.to_string(), client })
    }

    /// `below` is added to the URL.
    pub(super) async fn call(
        &self,
        request: request::Builder,
        below: &str,
        body: impl Into<Bytes>,
    ) -> Refused<Response<Bytes>> {
        let url = if below.is_empty() {
            self.url.clone()
        } else {
            [self.url.trim_end_matches('/'), below].concat()
        };
        let request: Request<Bytes> = request
            .uri(url)
            .body(body.into())
            .map_err(|error| unavailable(format!("cannot call {}: {error}", self.name)))?;
        self.client
            .fetch(request)
            .await
            .map_err(|error| unavailable(format!("cannot call {}: {error}", self.name)))
    }
}

/// The RS256 JWT by which an app or a service account proves who it is.
pub(super) fn assertion(key_pem: &[u8], key_id: Option<String>, claims: &impl Serialize) -> Refused<String> {
    let header = Header { kid: key_id, ..Header::new(Algorithm::RS256) };
    EncodingKey::from_rsa_pem(key_pem)
        .and_then(|key| jsonwebtoken::encode(&header, claims, &key))
        .map_err(|_| unavailable("the secret does not hold an unencrypted RSA private key in PEM form"))
}
