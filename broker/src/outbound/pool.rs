//! Open connections, by origin.
//!
//! An HTTP/1.1 connection's own task puts it back when a call is over, so a call costs no extra task or timer.

use std::error::Error;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use foldhash::HashMap;
use http::{Request, Response};
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use keyleash_policy::Origin;
use parking_lot::Mutex;

use super::network::Io;

/// An idle connection is closed at the second sweep, within the 60 s that load balancers commonly allow.
const SWEEP: Duration = Duration::from_secs(25);
const MOST_IDLE: usize = 512;
const MOST_STREAMS: usize = 100;
const STREAM_WINDOW: u32 = 2 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(300);

pub(super) struct Pool {
    origins: Mutex<HashMap<Origin, Open>>,
    sweeper: Once,
}

#[derive(Default)]
struct Open {
    /// The most recently used is last.
    idle: Vec<Arc<Http1>>,
    /// How many at the start of `idle` have not been used since the last sweep.
    stale: usize,
    shared: Vec<Shared>,
}

pub(super) enum Connection {
    Http1(Arc<Http1>),
    Http2(http2::SendRequest<Body>, Seat),
}

/// Its task holds the lock while it polls, so that it never sees a call half handed over.
pub(super) struct Http1(Mutex<Http1State>);

struct Http1State {
    sender: http1::SendRequest<Body>,
    in_use: bool,
}

struct Shared {
    sender: http2::SendRequest<Body>,
    seat: Seat,
    stale: bool,
}

/// Holds how many calls an HTTP/2 connection takes at once. Each call keeps a clone, which counts them:
/// past the limit a call would queue behind streams that may last for hours.
type Seat = Arc<AtomicUsize>;

impl Pool {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { origins: Mutex::default(), sweeper: Once::new() })
    }

    pub(super) fn take(&self, origin: &Origin, http1: bool, http2: bool) -> Option<Connection> {
        let mut origins = self.origins.lock();
        let open = origins.get_mut(origin)?;
        open.shared.retain(|shared| !shared.sender.is_closed());
        let has_room =
            |shared: &&mut Shared| Arc::strong_count(&shared.seat) <= shared.seat.load(Ordering::Relaxed);
        if http2 && let Some(shared) = open.shared.iter_mut().find(has_room) {
            shared.stale = false;
            return Some(Connection::Http2(shared.sender.clone(), shared.seat.clone()));
        }
        let idle = open.idle.pop_if(|_| http1)?;
        open.stale = open.stale.min(open.idle.len());
        Some(Connection::Http1(idle))
    }

    /// With no origin, the connection serves one call.
    pub(super) async fn open_http1(
        self: &Arc<Self>,
        origin: Option<Origin>,
        io: Box<dyn Io>,
    ) -> hyper::Result<Connection> {
        let (sender, connection) = http1::handshake(TokioIo::new(io)).await?;
        let http1 = Arc::new(Http1(Mutex::new(Http1State { sender, in_use: false })));
        let (pool, weak) = (Arc::downgrade(self), Arc::downgrade(&http1));
        tokio::spawn(async move {
            let mut connection = pin!(connection.with_upgrades());
            // Whoever holds the sender keeps the connection open: the pool while idle, this task during a call.
            let mut kept = None;
            poll_fn(|cx| {
                let Some(http1) = kept.take().or_else(|| weak.upgrade()) else {
                    return connection.as_mut().poll(cx).map(drop);
                };
                let mut state = http1.0.lock();
                let polled = connection.as_mut().poll(cx).map(drop);
                let was_in_use = state.in_use;
                state.in_use &= !state.sender.is_ready();
                let in_use = state.in_use;
                drop(state);
                if in_use {
                    kept = Some(http1);
                } else if was_in_use && let (Some(pool), Some(origin)) = (pool.upgrade(), &origin) {
                    pool.put_idle(origin, http1);
                }
                polled
            })
            .await;
        });
        Ok(Connection::Http1(http1))
    }

    pub(super) async fn open_http2(
        self: &Arc<Self>,
        origin: &Origin,
        io: Box<dyn Io>,
    ) -> hyper::Result<Connection> {
        let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .initial_stream_window_size(STREAM_WINDOW)
            // Room for every stream, so that an agent that stops reading stalls nobody else.
            .initial_connection_window_size(STREAM_WINDOW * MOST_STREAMS as u32)
            .handshake(TokioIo::new(io))
            .await?;
        let seat = Seat::new(MOST_STREAMS.into());
        let limit = Arc::downgrade(&seat);
        tokio::spawn(poll_fn(move |cx| {
            if let Some(limit) = limit.upgrade() {
                limit.store(connection.current_max_send_streams().min(MOST_STREAMS), Ordering::Relaxed);
            }
            Pin::new(&mut connection).poll(cx)
        }));
        let shared = Shared { sender: sender.clone(), seat: seat.clone(), stale: false };
        self.update(origin, |open| open.shared.push(shared));
        Ok(Connection::Http2(sender, seat))
    }

    /// Closes the connections that have been idle since the sweep before.
    pub(super) fn sweep(&self) {
        self.origins.lock().retain(|_, open| {
            open.idle.drain(..open.stale);
            open.stale = open.idle.len();
            open.shared.retain_mut(|shared| {
                let was_stale = shared.stale;
                shared.stale = Arc::strong_count(&shared.seat) == 1;
                !(was_stale && shared.stale)
            });
            !open.idle.is_empty() || !open.shared.is_empty()
        });
    }

    fn put_idle(self: &Arc<Self>, origin: &Origin, http1: Arc<Http1>) {
        self.update(origin, |open| open.idle.extend((open.idle.len() < MOST_IDLE).then_some(http1)));
    }

    fn update(self: &Arc<Self>, origin: &Origin, change: impl FnOnce(&mut Open)) {
        self.sweeper.call_once(|| drop(tokio::spawn(keep_sweeping(Arc::downgrade(self)))));
        let mut origins = self.origins.lock();
        match origins.get_mut(origin) {
            Some(open) => change(open),
            None => change(origins.entry(origin.clone()).or_default()),
        }
    }
}

async fn keep_sweeping(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.sweep();
    }
}

impl Connection {
    pub(super) async fn send(self, request: Request<Body>) -> Result<Response<UpstreamBody>, Box<Failure>> {
        let (sent, seat, spare) = match self {
            Self::Http1(http1) => {
                let response = {
                    let mut state = http1.0.lock();
                    state.in_use = true;
                    state.sender.try_send_request(request)
                };
                (response.await, None, None)
            }
            Self::Http2(mut sender, seat) => {
                let (head, body) = request.into_parts();
                let spare = http_body::Body::is_end_stream(&body).then(|| head.clone());
                (sender.try_send_request(Request::from_parts(head, body)).await, Some(seat), spare)
            }
        };
        sent.map(|response| response.map(|body| UpstreamBody { body, _seat: seat })).map_err(|mut failure| {
            let spare = spare.filter(|_| was_turned_away(failure.error()));
            let unreceived =
                failure.take_message().or(spare.map(|head| Request::from_parts(head, Body::empty())));
            Box::new(Failure { error: failure.into_error(), unreceived })
        })
    }
}

pub(super) struct Failure {
    pub(super) error: hyper::Error,
    /// The request, if it is certain that the upstream did not act on it.
    pub(super) unreceived: Option<Request<Body>>,
}

/// The two ways in which an HTTP/2 server says that it has not begun on a request (RFC 9113, section 8.7).
fn was_turned_away(error: &hyper::Error) -> bool {
    let error = error.source().and_then(|source| source.downcast_ref::<h2::Error>());
    error.is_some_and(|error| {
        let reason = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(reason)
    })
}

/// The body of an upstream's reply.
#[derive(Debug)]
pub struct UpstreamBody {
    body: Incoming,
    _seat: Option<Seat>,
}

impl http_body::Body for UpstreamBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
