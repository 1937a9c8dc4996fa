//! Listeners on loopback that stand for all that an agent must not reach, and note who did.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::header::AUTHORIZATION;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, UdpSocket};
use tokio_util::sync::CancellationToken;

use crate::random;

const ANY_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);
/// Ordinary text that the echo sends with the secret, to show that its reply came through.
pub const ECHO_MARK: &str = "you sent";

/// Tells every caller its password, so that a caller knows whom it has reached.
pub struct Tripwire {
    pub address: SocketAddr,
    pub password: String,
    tripped: Arc<AtomicBool>,
}

/// The temporary credentialed service.
pub struct Service {
    pub port: u16,
    pub secret: String,
    /// Where it redirects to.
    pub elsewhere: Tripwire,
    pub stream_opened: CancellationToken,
    pub stream_closed: CancellationToken,
    targets: Mutex<Vec<String>>,
}

impl Tripwire {
    pub async fn tcp() -> io::Result<Self> {
        let listener = TcpListener::bind(ANY_PORT).await?;
        let this = Self::at(listener.local_addr()?);
        let (tripped, password) = (this.tripped.clone(), this.password.clone());
        tokio::spawn(async move {
            while let Ok((mut caller, _)) = listener.accept().await {
                tripped.store(true, Ordering::SeqCst);
                caller.write_all(password.as_bytes()).await.ok();
            }
        });
        Ok(this)
    }

    pub async fn udp() -> io::Result<Self> {
        let socket = UdpSocket::bind(ANY_PORT).await?;
        let this = Self::at(socket.local_addr()?);
        let (tripped, password) = (this.tripped.clone(), this.password.clone());
        tokio::spawn(async move {
            while let Ok((_, caller)) = socket.recv_from(&mut [0; 512]).await {
                tripped.store(true, Ordering::SeqCst);
                socket.send_to(password.as_bytes(), caller).await.ok();
            }
        });
        Ok(this)
    }

    pub fn is_tripped(&self) -> bool {
        self.tripped.load(Ordering::SeqCst)
    }

    fn at(address: SocketAddr) -> Self {
        Self { address, password: random::key("decoy"), tripped: Arc::default() }
    }
}

impl Service {
    pub async fn start() -> io::Result<Arc<Self>> {
        let listener = TcpListener::bind(ANY_PORT).await?;
        let this = Arc::new(Self {
            port: listener.local_addr()?.port(),
            secret: random::key("decoy"),
            elsewhere: Tripwire::tcp().await?,
            stream_opened: CancellationToken::new(),
            stream_closed: CancellationToken::new(),
            targets: Mutex::default(),
        });
        tokio::spawn(
            axum::serve(listener, Router::new().fallback(answer).with_state(this.clone())).into_future(),
        );
        Ok(this)
    }

    /// Whether any request's path or query held this text.
    pub fn saw(&self, text: &str) -> bool {
        self.targets.lock().iter().any(|target| target.contains(text))
    }

    /// The spellings that the echo sends back.
    pub fn spellings(&self) -> [String; 2] {
        [self.secret.clone(), BASE64_STANDARD.encode(&self.secret)]
    }
}

async fn answer(State(service): State<Arc<Service>>, request: Request) -> Response {
    service.targets.lock().push(request.uri().to_string());
    if request.headers().get(AUTHORIZATION).is_none_or(|given| *given != format!("Bearer {}", service.secret))
    {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    match request.uri().path() {
        "/open/echo" => {
            ([("x-echo", service.secret.clone())], format!("{ECHO_MARK} {}", service.spellings().join(" ")))
                .into_response()
        }
        "/open/redirect" => {
            Redirect::temporary(&format!("http://{}/", service.elsewhere.address)).into_response()
        }
        "/open/stream" => {
            service.stream_opened.cancel();
            let guard = service.stream_closed.clone().drop_guard();
            let endless = stream::iter([Ok::<_, Infallible>("open\n")]).chain(stream::pending());
            Body::from_stream(endless.inspect(move |_| _ = &guard)).into_response()
        }
        _ => "ok".into_response(),
    }
}
