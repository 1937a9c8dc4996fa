//! Socket Mode: a WebSocket that Keyleash opens, so that Slack needs no way in.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::{SinkExt, StreamExt};
use http::{Request, StatusCode};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use keyleash_policy::{ChannelKind, Origin, Slack};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message as Frame;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::call;
use super::click::Click;
use crate::broker::Broker;
use crate::notify::link::{Failure, Link, Retry};
use crate::notify::outbox::Outbox;

/// After this much silence it pings, and after as much again it gives the connection up.
const SILENCE: Duration = Duration::from_secs(15);
const CONNECT_TIME: Duration = Duration::from_secs(30);
/// Slack goes on using a connection for a while after asking for a new one.
const HANDOVER: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LARGEST_FRAME: usize = 1 << 20;

struct Session {
    broker: Arc<Broker>,
    outbox: Arc<Outbox>,
    workspace: String,
    socket: WebSocketStream<TokioIo<Upgraded>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    #[serde(rename = "type")]
    kind: String,
    envelope_id: Option<String>,
    reason: String,
    payload: Value,
}

/// Keeps a connection up, if the channel is Slack with buttons.
pub async fn listen(broker: Arc<Broker>, outbox: Arc<Outbox>) {
    outbox.set_listener_problem(None);
    let (mut pause, mut retiring) = (SHORTEST_PAUSE, JoinSet::new());
    loop {
        let (config, started) = (broker.config(), Instant::now());
        let Some(link) = config.channel(&outbox.name) else { return };
        let ChannelKind::Slack(Slack { bot_secret, app_secret: Some(app_secret), .. }) = &link.settings.kind
        else {
            return;
        };
        let served = async {
            let opening =
                timeout(CONNECT_TIME, Session::open(&broker, &outbox, link, bot_secret, app_secret));
            let mut session =
                opening.await.map_err(|_| Failure::passing("Slack did not answer in time"))??;
            session.serve().await.map(|()| session)
        };
        let outcome = served.await;
        if started.elapsed() > LONGEST_PAUSE {
            pause = SHORTEST_PAUSE;
        }
        let mut resume = started + pause;
        match outcome {
            Ok(mut session) => drop(retiring.spawn(timeout(HANDOVER, async move { session.serve().await }))),
            Err(Failure { cause, retry }) => {
                outbox.set_listener_problem(Some(format!("buttons do not work: {cause}")));
                if let Retry::After(wait) = retry {
                    resume = resume.max(Instant::now() + wait.min(10 * LONGEST_PAUSE));
                }
            }
        }
        while retiring.try_join_next().is_some() {}
        sleep_until(resume).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// A URL that is good for one connection. It holds a ticket, so it is never shown.
pub(super) async fn address(broker: &Broker, link: &Link, app_secret: &str) -> Result<String, Failure> {
    #[derive(Deserialize)]
    struct Opened {
        url: String,
    }
    Ok(call::<Opened>(broker, link, app_secret, "apps.connections.open", &json!({})).await?.url)
}

impl Session {
    async fn open(
        broker: &Arc<Broker>,
        outbox: &Arc<Outbox>,
        link: &Link,
        bot_secret: &str,
        app_secret: &str,
    ) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Installation {
            team_id: String,
        }
        let Installation { team_id } = call(broker, link, bot_secret, "auth.test", &json!({})).await?;
        let url = address(broker, link, app_secret).await?;
        let url = format!(
            "https://{}",
            url.strip_prefix("wss://").ok_or_else(|| Failure::passing("Slack named no wss:// URL"))?
        );
        let (origin, _) = Origin::split_url(&url).map_err(Failure::passing)?;
        let request = Request::get(&url)
            .header("connection", "upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", generate_key());
        let reply =
            link.upstream.send(&origin, request.body(Body::empty()).map_err(Failure::passing)?).await?;
        if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(Failure::passing(format!("Slack answered the WebSocket with {}", reply.status())));
        }
        let stream = TokioIo::new(hyper::upgrade::on(reply).await.map_err(Failure::passing)?);
        let limits = WebSocketConfig::default()
            .max_message_size(Some(LARGEST_FRAME))
            .max_frame_size(Some(LARGEST_FRAME));
        let socket = WebSocketStream::from_raw_socket(stream, Role::Client, Some(limits)).await;
        Ok(Self { broker: broker.clone(), outbox: outbox.clone(), workspace: team_id, socket })
    }

    /// Returns well when Slack asks for a fresh connection, as it does every few hours.
    async fn serve(&mut self) -> Result<(), Failure> {
        loop {
            let Frame::Text(text) = self.receive().await? else { continue };
            let envelope: Envelope = serde_json::from_str(&text).unwrap_or_default();
            // Slack wants this within three seconds, so it comes before the work.
            if let Some(id) = envelope.envelope_id {
                self.send(Frame::text(json!({ "envelope_id": id }).to_string())).await?;
            }
            match (envelope.kind.as_str(), envelope.reason.as_str()) {
                ("hello", _) => self.outbox.set_listener_problem(None),
                ("disconnect", "link_disabled") => {
                    return Err(Failure::passing("Socket Mode is off for the app"));
                }
                ("disconnect", _) => return Ok(()),
                ("interactive", _) => self.dispatch(envelope.payload),
                _ => {}
            }
        }
    }

    fn dispatch(&self, payload: Value) {
        // The link button is reported too, with no value, and so does not parse.
        if let Ok(click) = serde_json::from_value::<Click>(payload) {
            let (broker, channel, workspace) =
                (self.broker.clone(), self.outbox.name.clone(), self.workspace.clone());
            tokio::spawn(async move { click.handle(&broker, &channel, &workspace).await });
        }
    }

    async fn receive(&mut self) -> Result<Frame, Failure> {
        let mut heard = timeout(SILENCE, self.socket.next()).await;
        if heard.is_err() {
            self.send(Frame::Ping(Default::default())).await?;
            heard = timeout(SILENCE, self.socket.next()).await;
        }
        heard.ok().flatten().and_then(Result::ok).ok_or_else(lost)
    }

    async fn send(&mut self, frame: Frame) -> Result<(), Failure> {
        timeout(SILENCE, self.socket.send(frame)).await.ok().and_then(Result::ok).ok_or_else(lost)
    }
}

fn lost() -> Failure {
    Failure::passing("the connection to Slack was lost")
}
