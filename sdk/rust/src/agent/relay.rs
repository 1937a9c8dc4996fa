//! A proxy on loopback that swaps a fixed password for the current token: a program's environment cannot be
//! changed once it runs, and a token lasts minutes.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::Lease;
use super::lease::Held;
use crate::GatewayClient;

const LONGEST_HEAD: u64 = 1 << 16;
const CHALLENGE: &[u8] = b"HTTP/1.1 407 Proxy Authentication Required\r\n\
    Proxy-Authenticate: Basic realm=\"keyleash\"\r\nContent-Length: 0\r\n\r\n";

#[derive(Clone)]
pub struct Relay {
    gateway: GatewayClient,
    password: String,
    held: watch::Receiver<Arc<Held>>,
}

impl Relay {
    /// It has a thread of its own, so that a caller which blocks on its program does not stop it.
    pub fn start(lease: &Lease, password: &str) -> io::Result<SocketAddr> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (address, closed) = (listener.local_addr()?, lease.closed.clone());
        let relay = Self {
            gateway: lease.gateway.clone(),
            password: password.to_owned(),
            held: lease.held.subscribe(),
        };
        std::thread::Builder::new().name("keyleash-relay".to_owned()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(closed.run_until_cancelled(relay.serve(listener))).unwrap_or(Ok(()))
        })?;
        Ok(address)
    }

    async fn serve(self, listener: std::net::TcpListener) -> io::Result<()> {
        let listener = TcpListener::from_std(listener)?;
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(self.clone().carry(client))),
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    async fn carry(self, client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let mut client = BufReader::new(client);
        let head = loop {
            match self.with_token(&read_head(&mut client).await?) {
                Some(head) => break head,
                // git asks without the password first, and then again on the same connection.
                None => client.write_all(CHALLENGE).await?,
            }
        };
        let mut onward = self.gateway.connect().await?;
        onward.write_all(head.as_bytes()).await?;
        onward.flush().await?;
        tokio::io::copy_bidirectional(&mut client, &mut onward).await.map(drop)
    }

    fn with_token(&self, head: &str) -> Option<String> {
        let (token, basic) =
            (&self.held.borrow().token, |secret| BASE64_STANDARD.encode(format!("agent:{secret}")));
        let swapped = head.replace(&basic(&self.password), &basic(token)).replace(&self.password, token);
        if swapped == head {
            return None;
        }
        if head.starts_with("CONNECT ") || head.to_ascii_lowercase().contains("\r\nupgrade: websocket") {
            return Some(swapped);
        }
        // Only a connection's first request is read here, so it must be the last.
        let is_kept = |line: &&str| !line.is_empty() && !line.to_ascii_lowercase().starts_with("connection:");
        Some(
            swapped
                .lines()
                .filter(is_kept)
                .chain(["Connection: close\r\n\r\n"])
                .collect::<Vec<_>>()
                .join("\r\n"),
        )
    }
}

async fn read_head(client: &mut BufReader<TcpStream>) -> io::Result<String> {
    let (mut head, mut limited) = (String::new(), client.take(LONGEST_HEAD));
    while !head.ends_with("\r\n\r\n") {
        if limited.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}
