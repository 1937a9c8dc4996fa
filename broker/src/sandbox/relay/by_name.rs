//! Clients that ignore proxy variables. In the sandbox a granted name leads here, and the relay asks the
//! gateway for the tunnel that the client would have asked for.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::Request;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http_body_util::Full;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::{Body, Relay, connection};
use crate::sandbox::client_hello::ClientHello;

const TLS_HANDSHAKE: u8 = 22;

pub async fn serve(relay: Arc<Relay>, mut stream: TcpStream) -> Result<()> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    if first != [TLS_HANDSHAKE] {
        return connection::serve(relay, stream, true).await;
    }

    let hello = ClientHello::read(&mut stream).await?;
    let target = format!("{}:{}", hello.server_name.context("no server name")?, stream.local_addr()?.port());
    let connect = Request::connect(&target)
        .header(HOST, &target)
        .header(PROXY_AUTHORIZATION, relay.bearer()?)
        .body(Body::Right(Full::default()))?;
    let response = relay.gateway.connect().await?.send_request(connect).await?;
    ensure!(response.status().is_success(), "the gateway refused the tunnel");

    let (reader, writer) = stream.into_split();
    let client = tokio::io::join(hello.bytes.as_slice().chain(reader), writer);
    connection::join(client, hyper::upgrade::on(response).await?).await
}
