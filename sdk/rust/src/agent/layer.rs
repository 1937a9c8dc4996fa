//! A tower layer that sends any HTTP client's calls through the gateway, and waits for approvals.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{AUTHORIZATION, HOST, PROXY_AUTHORIZATION};
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;
use tower::{BoxError, Layer, Service, ServiceExt};

use super::Lease;
use crate::client::{malformed, root_cause};
use crate::{ApprovalState, CODE_HEADER, Code, Error, ORIGIN_HEADER, Problem, WAIT_HEADER};

const POLL: Duration = Duration::from_secs(25);
const RETRY: Duration = Duration::from_millis(250);

type Callback = Arc<dyn Fn(&Problem) + Send + Sync>;

/// How calls wait for a person. A child inherits it.
#[derive(Clone, Default)]
pub struct Waiting {
    timeout: Option<Duration>,
    on_approval: Option<Callback>,
}

impl Waiting {
    /// After this long a call fails with [`Code::ApprovalPending`]. By default it waits until the approval expires.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Called once, when a person has been asked. The problem has the `approval_id`.
    pub fn on_approval(self, callback: impl Fn(&Problem) + Send + Sync + 'static) -> Self {
        Self { on_approval: Some(Arc::new(callback)), ..self }
    }
}

/// From [`Task::layer`](super::Task::layer). The client below it is sent requests for the gateway's own URL, and
/// must follow no redirect: put that above. Bodies are `Clone`, since an approved request is sent again.
#[derive(Clone)]
pub struct BrokeredLayer {
    pub(super) lease: Arc<Lease>,
    pub(super) waiting: Waiting,
}

#[derive(Clone)]
pub struct Brokered<S> {
    client: S,
    layer: BrokeredLayer,
}

impl<S> Layer<S> for BrokeredLayer {
    type Service = Brokered<S>;

    fn layer(&self, client: S) -> Brokered<S> {
        Brokered { client, layer: self.clone() }
    }
}

impl<S, B, R> Service<Request<B>> for Brokered<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Clone + Send + 'static,
    R: hyper::body::Body<Data: Send, Error: Into<BoxError>> + Send,
{
    type Response = Response<R>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response<R>, Error>> + Send>>;

    /// Each attempt waits for a clone of the client to be ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self { client, layer } = self.clone();
        Box::pin(async move { layer.send(client, request).await })
    }
}

impl BrokeredLayer {
    pub(super) async fn send<S, B, R>(
        &self,
        mut client: S,
        mut request: Request<B>,
    ) -> Result<Response<R>, Error>
    where
        S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
        B: Clone,
        R: hyper::body::Body<Error: Into<BoxError>>,
    {
        let unreachable = |error: BoxError| Error::Unreachable {
            url: self.lease.gateway.url().to_owned(),
            cause: root_cause(&*error),
        };
        let slot = if self.readdress(&mut request)? { PROXY_AUTHORIZATION } else { AUTHORIZATION };
        let mut renewed = false;
        loop {
            let (held, mut attempt) = (self.lease.held(), request.clone());
            attempt.headers_mut().insert(&slot, held.bearer.clone());
            let ready = client.ready().await.map_err(|error| unreachable(error.into()))?;
            let reply = ready.call(attempt).await.map_err(|error| unreachable(error.into()))?;
            let Some(code) = reply.headers().get(CODE_HEADER).cloned() else { return Ok(reply) };
            let body = reply.into_body().collect().await.map_err(|error| unreachable(error.into()))?;
            match refusal(&code, &body.to_bytes()) {
                Error::Refused(pending) if pending.code == Code::ApprovalPending => {
                    Box::pin(self.wait(pending)).await?;
                    renewed = false;
                }
                error if error.code() == Some(Code::TokenExpired) && !renewed => {
                    Box::pin(self.lease.replace(&held)).await?;
                    renewed = true;
                }
                error => return Err(error),
            }
        }
    }

    /// Whether the request is for a service, and not for the gateway itself.
    fn readdress<B>(&self, request: &mut Request<B>) -> Result<bool, Error> {
        request.headers_mut().insert(WAIT_HEADER, HeaderValue::from_static("0"));
        let (mut parts, uri) = (self.lease.gateway.uri().clone().into_parts(), request.uri());
        let (Some(scheme), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(malformed(format!("`{}` is not an absolute URL", uri.path())));
        };
        if parts.authority.as_ref() == Some(authority) {
            return Ok(false);
        }
        let origin =
            HeaderValue::try_from([scheme, "://", authority.as_str()].concat()).map_err(malformed)?;
        parts.path_and_query = Some(uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/")));
        *request.uri_mut() = Uri::from_parts(parts).map_err(malformed)?;
        request.headers_mut().insert(ORIGIN_HEADER, origin);
        request.headers_mut().remove(HOST);
        Ok(true)
    }

    async fn wait(&self, mut pending: Box<Problem>) -> Result<(), Error> {
        self.waiting.on_approval.iter().for_each(|announce| announce(&pending));
        let decided = self.decided(pending.approval_id.as_deref().unwrap_or_default());
        match tokio::time::timeout(self.waiting.timeout.unwrap_or(Duration::MAX), decided).await {
            Ok(Some(ApprovalState::Expired)) => {
                let expired =
                    Problem::new(Code::ApprovalRejected, "nobody answered before the approval expired");
                *pending =
                    Problem { approval_id: pending.approval_id.take(), rule: pending.rule.take(), ..expired };
                Err(Error::Refused(pending))
            }
            Ok(_) => Ok(()),
            Err(_) => Err(Error::Refused(pending)),
        }
    }

    /// An approval outlives a restart of the gateway. After any other refusal, the request finds out more.
    async fn decided(&self, id: &str) -> Option<ApprovalState> {
        loop {
            match self.lease.gateway.approval(&self.lease.held().token, id, POLL).await {
                Ok(status) if status.state != ApprovalState::Pending => return Some(status.state),
                Err(error)
                    if !matches!(error.code(), None | Some(Code::StoreUnavailable | Code::RateLimited)) =>
                {
                    return None;
                }
                _ => tokio::time::sleep(RETRY).await,
            }
        }
    }
}

/// The reply to a HEAD has only the header.
fn refusal(code: &HeaderValue, body: &[u8]) -> Error {
    let code = code.to_str().unwrap_or_default();
    serde_json::from_slice(body)
        .map(Error::Refused)
        .or_else(|_| serde_json::from_value(code.into()).map(|known| Error::refused(known, code)))
        .unwrap_or_else(|_| malformed(format!("the gateway refused with `{code}`")))
}
