use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;

use super::server::Server;
use crate::outbound::*;

const PROTOCOLS: [&str; 2] = ["http/1.1", "h2"];

async fn send(
    client: &Upstream,
    request: http::request::Builder,
    body: Body,
) -> Result<Response<UpstreamBody>, UpstreamError> {
    let request = request.header("host", "API.test:443").body(body).unwrap();
    client.send(&keyleash_policy::Origin::split_url("https://api.test").unwrap().0, request).await
}

async fn get(client: &Upstream, path: &str) -> Result<Response<UpstreamBody>, UpstreamError> {
    send(client, Request::get(path).header("cookie", "a=1").header("cookie", "b=2"), Body::empty()).await
}

async fn text(client: &Upstream, path: &str) -> Bytes {
    get(client, path).await.unwrap().into_body().collect().await.unwrap().to_bytes()
}

async fn until(happened: impl Fn() -> bool) {
    for _ in 0..1000 {
        if happened() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    panic!("it never happened");
}

#[tokio::test]
async fn calls_share_a_connection_and_keep_their_host_and_path() {
    for (protocol, expected) in [
        ("http/1.1", r#"/a%2fb?c=d Some("API.test:443") Some("a=1; b=2")"#),
        ("h2", r#"https://API.test:443/a%2fb?c=d None Some("a=1")"#),
    ] {
        let server = Server::start(protocol).await;
        let client = server.client();
        for _ in 0..20 {
            assert_eq!(text(&client, "/a%2fb?c=d").await, expected);
        }
        assert_eq!(server.counts.opened.load(SeqCst), 1);
        drop(client);
        until(|| server.counts.closed.load(SeqCst) == 1).await;
    }
}

#[tokio::test]
async fn open_streams_hold_up_no_other_call_and_outlive_their_client() {
    for protocol in PROTOCOLS {
        let server = Server::start(protocol).await;
        let client = server.client();
        let mut streams = Vec::new();
        for _ in 0..10 {
            streams.push(get(&client, "/forever").await.unwrap());
        }
        drop(client);
        for stream in &mut streams {
            assert!(tokio::time::timeout(Duration::from_millis(2), stream.frame()).await.is_err());
        }
        drop(streams);
        until(|| server.counts.closed.load(SeqCst) == server.counts.opened.load(SeqCst)).await;
    }
}

#[tokio::test]
async fn idle_connections_are_closed_at_the_second_sweep() {
    for protocol in PROTOCOLS {
        let server = Server::start(protocol).await;
        let client = server.client();
        for _ in 0..3 {
            text(&client, "/").await;
            client.sweep();
        }
        client.sweep();
        until(|| server.counts.closed.load(SeqCst) == 1).await;
        assert_eq!(server.counts.opened.load(SeqCst), 1);
    }
}

#[tokio::test]
async fn a_request_that_arrived_is_never_sent_again() {
    for protocol in PROTOCOLS {
        let server = Server::start(protocol).await;
        let client = server.client();
        text(&client, "/close").await;
        text(&client, "/").await;
        let error = get(&client, "/die?key=hidden").await.unwrap_err();
        assert!(matches!(&error, UpstreamError::Unreachable(cause) if !cause.contains("hidden")), "{error}");
        text(&client, "/").await;
        assert_eq!(server.counts.requests.load(SeqCst), 4);
    }
}

#[tokio::test]
async fn a_request_that_an_http2_server_did_not_take_is_sent_again() {
    let server = Server::start("h2").await;
    let client = server.client();
    text(&client, "/").await;
    text(&client, "/refuse-once").await;
    assert_eq!(server.counts.requests.load(SeqCst), 3);
}

#[tokio::test]
async fn trailers_pass_both_ways() {
    for protocol in PROTOCOLS {
        let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
        let frames = [Frame::data(Bytes::from("data")), Frame::trailers(trailers.clone())];
        let body =
            Body::new(StreamBody::new(futures_util::stream::iter(frames.map(Ok::<_, std::io::Error>))));
        let request = Request::post("/echo").header("te", "trailers").header("trailer", "x-sum");
        let echoed = send(&Server::start(protocol).await.client(), request, body).await.unwrap();
        assert_eq!(echoed.into_body().collect().await.unwrap().trailers(), Some(&trailers));
    }
}

#[tokio::test]
async fn an_upgrade_gets_http1_from_a_server_that_prefers_http2() {
    let client = Server::start("h2").await.client();
    text(&client, "/").await;
    let request = Request::get("/upgrade").header("connection", "upgrade").header("upgrade", "websocket");
    let response = send(&client, request, Body::empty()).await.unwrap();
    let mut frame = String::new();
    TokioIo::new(hyper::upgrade::on(response).await.unwrap()).read_to_string(&mut frame).await.unwrap();
    assert_eq!(frame, "first frame");
}

#[tokio::test]
async fn the_certificate_must_be_trusted_and_name_the_origin() {
    let server = Server::start("h2").await;
    let untrusting =
        Upstream::new(Dialler::new(Vec::new()), Route { extra_ca_pem: None, ..server.route.clone() });
    for (client, url) in
        [(untrusting.unwrap(), "https://api.test/"), (server.client(), "https://other.test/")]
    {
        let error = client.fetch(Request::get(url).body(Bytes::new()).unwrap()).await.unwrap_err();
        assert!(matches!(error, UpstreamError::Tls(_)), "{error}");
    }
    assert_eq!(server.counts.requests.load(SeqCst), 0);
}

#[tokio::test]
async fn own_calls_are_read_whole_within_a_limit() {
    let client = Server::start("http/1.1").await.client();
    let fetch = |url| client.fetch(Request::get(url).body(Bytes::new()).unwrap());
    assert_eq!(fetch("https://api.test?a").await.unwrap().body(), r#"/?a Some("api.test") None"#);
    assert!(fetch("https://api.test/huge").await.unwrap_err().to_string().contains("limit"));
}
