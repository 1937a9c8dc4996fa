//! A company's proxy, through which the dialler then tunnels.

use std::sync::Arc;

use axum::body::Body;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use keyleash_policy::Authority;
use keyleash_policy::settings::ParentProxy;
use zeroize::Zeroizing;

use super::error::UpstreamError;
use super::network::Io;
use crate::credentials::Secret;

pub struct Parent {
    pub(super) settings: ParentProxy,
    password: Box<Password>,
}

/// Gives the current value of the secret of that name.
type Password = dyn Fn(&str) -> Option<Arc<Secret>> + Send + Sync;

impl Parent {
    pub fn new(
        settings: ParentProxy,
        password: impl Fn(&str) -> Option<Arc<Secret>> + Send + Sync + 'static,
    ) -> Self {
        Self { settings, password: Box::new(password) }
    }

    /// Turns a connection to the proxy into one to `target`.
    pub(super) async fn tunnel(
        &self,
        proxy: Box<dyn Io>,
        target: &Authority,
    ) -> Result<Box<dyn Io>, UpstreamError> {
        let failed = |error: hyper::Error| unreachable(&format!("broke off ({error})"));
        let mut request = Request::connect(target.to_string()).header(HOST, target.to_string());
        if let Some(login) = self.login()? {
            request = request.header(PROXY_AUTHORIZATION, login);
        }
        let request = request.body(Body::empty()).map_err(|error| UpstreamError::from_cause(&error))?;

        let (mut sender, connection) = http1::handshake(TokioIo::new(proxy)).await.map_err(failed)?;
        let ask = async {
            let response = sender.send_request(request).await.map_err(failed)?;
            if !response.status().is_success() {
                return Err(unreachable(&format!("answered {}", response.status())));
            }
            hyper::upgrade::on(response).await.map_err(failed)
        };
        let (tunnel, ()) = tokio::try_join!(ask, async { connection.with_upgrades().await.map_err(failed) })?;
        Ok(Box::new(TokioIo::new(tunnel)))
    }

    fn login(&self) -> Result<Option<HeaderValue>, UpstreamError> {
        let Some((user, secret)) = &self.settings.login else { return Ok(None) };
        let password =
            (self.password)(secret).ok_or_else(|| unreachable(&format!("needs the secret `{secret}`")))?;
        let pair = Zeroizing::new([user.as_bytes(), b":", password.as_slice()].concat());
        let header = HeaderValue::try_from(format!("Basic {}", STANDARD.encode(&*pair)));
        header.map(Some).map_err(|error| UpstreamError::from_cause(&error))
    }
}

pub(super) fn unreachable(what: &str) -> UpstreamError {
    UpstreamError::Unreachable(format!("the parent proxy {what}"))
}
